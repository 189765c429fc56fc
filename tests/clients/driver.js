// Drives npm's memcached or memjs. Arguments: CLIENT HOST PORT.
// See tests/integration/harness/driver.py.
const readline = require('node:readline');
const { promisify } = require('node:util');

function useMemcached(address, options) {
  const Memcached = require('memcached');
  const client = new Memcached(address, options);
  const call = (method, ...words) => promisify(client[method]).apply(client, words);
  let token;
  return {
    set: (key, value) => call('set', key, value, 0),
    add: (key, value) => call('add', key, value, 0).catch((error) => {
      if (!error.notStored) throw error;
      return false;
    }),
    get: (key) => call('get', key),
    multi: async (...keys) =>
      Object.entries(await call('getMulti', keys)).map((pair) => pair.join('=')).join(' '),
    delete: (key) => call('del', key),
    incr: (key, step) => call('incr', key, Number(step)),
    decr: (key, step) => call('decr', key, Number(step)),
    touch: (key, seconds) => call('touch', key, Number(seconds)),
    gets: async (key) => {
      const item = await call('gets', key);
      token = item.cas;
      return item[key];
    },
    cas: (key, value) => call('cas', key, value, token, 0),
    clear: () => call('flush'),
    pid: async () => (await call('stats'))[0].pid,
  };
}

function useMemjs(address) {
  const logger = { log: console.error };
  const client = require('memjs').Client.create(address, { logger });
  return {
    set: (key, value) => client.set(key, value, {}),
    add: (key, value) => client.add(key, value, {}),
    get: async (key) => (await client.get(key)).value,
    delete: (key) => client.delete(key),
    incr: async (key, step) => (await client.increment(key, Number(step), {})).value,
    decr: async (key, step) => (await client.decrement(key, Number(step), {})).value,
    touch: (key, seconds) => client.touch(key, Number(seconds)),
    clear: async () => (await client.flush())[address],
    pid: () => new Promise((resolve, reject) =>
      client.stats((error, _, stats) => (error ? reject(error) : resolve(stats?.pid)))),
  };
}

const clients = {
  'npm-memcached': useMemcached,
  'npm-memcached-retrying': (address) => useMemcached(address, { retry: 0, failures: 1e9 }),
  memjs: useMemjs,
};

async function main(name, host, port) {
  const commands = clients[name](`${host}:${port}`);
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [verb, ...words] = line.split(' ');
    console.log(String(await commands[verb](...words).catch((error) => `error: ${error}`) ?? ''));
  }
  process.exit();
}

main(...process.argv.slice(2));
