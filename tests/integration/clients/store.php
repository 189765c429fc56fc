<?php
// Stores each key as its own value. Reads {servers: [[host, port, weight]], options, keys} as JSON.
// An option, and any value that names one, is a constant of the class Memcached.
$job = json_decode(stream_get_contents(STDIN), true);
$client = new Memcached();
if ($job['servers_first']) {
    $client->addServers($job['servers']);
}
foreach ($job['options'] as $name => $value) {
    $value = defined("Memcached::$value") ? constant("Memcached::$value") : $value;
    $client->setOption(constant("Memcached::$name"), $value) or exit(1);
}
if (!$job['servers_first']) {
    $client->addServers($job['servers']);
}
foreach ($job['keys'] as $key) {
    $client->set($key, $key) or exit(1);
}
