# Drives Cache::Memcached::Fast. Arguments: CLIENT HOST PORT.
# See tests/integration/harness/driver.py.
use v5.36;
use Cache::Memcached::Fast;

my (undef, $host, $port) = @ARGV;
my $client = Cache::Memcached::Fast->new({servers => ["$host:$port"]});
my $token;

sub truth ($result) { $result ? 'true' : 'false' }

my %commands = (
    set   => sub ($key, $value) { truth(scalar $client->set($key, $value)) },
    fill  => sub (@pairs) { truth(scalar $client->set_multi(map { [split /=/] } @pairs)) },
    add   => sub ($key, $value) { truth(scalar $client->add($key, $value)) },
    get   => sub ($key) { $client->get($key) // '' },
    multi => sub (@keys) {
        my $found = $client->get_multi(@keys);
        join ' ', map {"$_=$found->{$_}"} keys %$found;
    },
    delete => sub ($key) { truth(scalar $client->delete($key)) },
    incr   => sub ($key, $step) { $client->incr($key, $step) },
    decr   => sub ($key, $step) { $client->decr($key, $step) },
    touch  => sub ($key, $seconds) { truth(scalar $client->touch($key, $seconds)) },
    gets   => sub ($key) { ($token, my $value) = $client->gets($key)->@*; $value },
    cas    => sub ($key, $value) { truth(scalar $client->cas($key, $token, $value)) },
    clear  => sub () { truth($client->flush_all->{"$host:$port"}) },
);

STDOUT->autoflush;
while (my $line = <STDIN>) {
    my ($verb, @words) = split ' ', $line;
    say scalar $commands{$verb}->(@words);
}
