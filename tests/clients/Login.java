// Logs in with spymemcached, stores a value and prints it. Arguments: HOST PORT PASSWORD.

import java.net.InetSocketAddress;
import java.util.List;
import java.util.concurrent.TimeUnit;
import net.spy.memcached.*;
import net.spy.memcached.auth.*;

class Login {
    public static void main(String[] words) throws Exception {
        var handler = new PlainCallbackHandler("boss", words[2]);
        var factory = new ConnectionFactoryBuilder()
            .setProtocol(ConnectionFactoryBuilder.Protocol.BINARY)
            .setAuthDescriptor(new AuthDescriptor(new String[] {"PLAIN"}, handler))
            .setDaemon(true)
            .build();
        var address = new InetSocketAddress(words[0], Integer.parseInt(words[1]));
        var client = new MemcachedClient(factory, List.of(address));
        client.set(words[2], 0, "hello").get(5, TimeUnit.SECONDS);
        System.out.println(client.get(words[2]));
    }
}
