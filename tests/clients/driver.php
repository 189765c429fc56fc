<?php
// Drives the Memcached class or the session handler. Arguments: CLIENT HOST PORT.
// See tests/integration/harness/driver.py.

function use_class(string $host, int $port, bool $binary): array
{
    $client = new Memcached();
    $client->setOption(Memcached::OPT_BINARY_PROTOCOL, $binary);
    $client->addServer($host, $port);
    $token = null;
    return [
        'set' => $client->set(...),
        'fill' => fn(...$pairs) => $client->setMulti(
            array_column(array_map(fn($pair) => explode('=', $pair), $pairs), 1, 0)
        ),
        'add' => $client->add(...),
        'get' => function ($key) use ($client) {
            $value = $client->get($key);
            return $client->getResultCode() == Memcached::RES_NOTFOUND ? '' : $value;
        },
        'multi' => function (...$keys) use ($client) {
            $found = $client->getMulti($keys);
            return implode(' ', array_map(fn($k, $v) => "$k=$v", array_keys($found), $found));
        },
        'delete' => $client->delete(...),
        'incr' => $client->increment(...),
        'decr' => $client->decrement(...),
        'touch' => $client->touch(...),
        'gets' => function ($key) use ($client, &$token) {
            ['value' => $value, 'cas' => $token] = $client->get($key, null, Memcached::GET_EXTENDED);
            return $value;
        },
        'cas' => function ($key, $value) use ($client, &$token) {
            return $client->cas($token, $key, $value);
        },
        'clear' => $client->flush(...),
        'pid' => fn() => $client->getStats()["$host:$port"]['pid'],
    ];
}

// A key is a session's id. `open` holds its lock until `close`.
function use_sessions(string $host, int $port, bool $binary): array
{
    ini_set('session.save_handler', 'memcached');
    ini_set('session.save_path', "$host:$port");
    if (!$binary) {
        ini_set('memcached.sess_binary_protocol', '0');
    }
    $open = function ($id) {
        session_id($id);
        return session_start() or throw new Exception('the session did not start');
    };
    $visit = fn($work) => function ($id, ...$words) use ($open, $work) {
        $open($id);
        $result = $work(...$words);
        session_write_close();
        return $result;
    };
    return [
        'set' => $visit(fn($value) => (bool) ($_SESSION['value'] = $value)),
        'get' => $visit(fn() => $_SESSION['value'] ?? ''),
        'incr' => $visit(fn($step) => $_SESSION['value'] += $step),
        'decr' => $visit(fn($step) => $_SESSION['value'] -= $step),
        'delete' => fn($id) => $open($id) && session_destroy(),
        'open' => $open,
        'close' => session_write_close(...),
    ];
}

// The session handler reports a failed write only as a warning.
$warning = null;
set_error_handler(function ($_, $message) use (&$warning) {
    $warning ??= $message;
});

[, $name, $host, $port] = $argv;
$commands = match ($name) {
    'php' => use_class($host, $port, false),
    'php-binary' => use_class($host, $port, true),
    'php-session' => use_sessions($host, $port, true),
    'php-session-text' => use_sessions($host, $port, false),
};
while ($line = fgets(STDIN)) {
    $words = explode(' ', trim($line));
    $warning = null;
    try {
        $result = $commands[array_shift($words)](...$words);
    } catch (Throwable $error) {
        $warning ??= $error->getMessage();
    }
    $reply = $warning ? "error: $warning" : (is_bool($result) ? json_encode($result) : $result);
    // After an `echo`, PHP takes the headers for sent, and starts no session.
    fwrite(STDOUT, "$reply\n");
}
