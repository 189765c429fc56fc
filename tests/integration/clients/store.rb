# Stores each key as its own value. Reads {servers: [[host, port, weight]], options, keys} as JSON.
require 'dalli'
require 'json'

job = JSON.parse($stdin.read, symbolize_names: true)
client = Dalli::Client.new(job[:servers].map { |server| server.join(':') },
                           { socket_timeout: 20, **job[:options] })
job[:keys].each { |key| client.set(key, key, 0, raw: true) or exit 1 }
