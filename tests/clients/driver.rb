# Drives Dalli. Arguments: CLIENT HOST PORT. See tests/integration/harness/driver.py.
require 'dalli'
require 'logger'

_, host, port = ARGV
Dalli.logger = Logger.new($stderr)
client = Dalli::Client.new("#{host}:#{port}")
token = nil
commands = {
  # A counter must be stored as digits, and not marshalled.
  'set' => ->(key, value) { !!client.set(key, value, nil, raw: value.match?(/\A\d+\z/)) },
  'fill' => ->(*pairs) { client.multi { pairs.each { |pair| client.set(*pair.split('=')) } } },
  'add' => ->(key, value) { !!client.add(key, value) },
  'get' => ->(key) { client.get(key) },
  'multi' => ->(*keys) { client.get_multi(keys).map { |pair| pair.join('=') }.join(' ') },
  'delete' => ->(key) { !!client.delete(key) },
  'incr' => ->(key, step) { client.incr(key, step.to_i) },
  'decr' => ->(key, step) { client.decr(key, step.to_i) },
  'touch' => ->(key, seconds) { !!client.touch(key, seconds.to_i) },
  'gets' => ->(key) { (_, token = client.get_cas(key)).first },
  'cas' => ->(key, value) { !!client.set_cas(key, value, token) },
  'clear' => -> { client.flush.all? },
  'pid' => -> { client.stats.values.first['pid'] }
}

$stdout.sync = true
$stdin.each_line do |line|
  verb, *words = line.split
  puts commands.fetch(verb).call(*words).to_s
rescue StandardError => e
  puts "error: #{e.inspect}"
end
