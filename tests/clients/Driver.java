// Drives spymemcached. Arguments: CLIENT HOST PORT. See tests/integration/harness/driver.py.

import java.net.InetSocketAddress;
import java.util.Arrays;
import java.util.List;
import java.util.Scanner;
import java.util.stream.Collectors;
import net.spy.memcached.*;

class Driver {
    static MemcachedClient client;
    static long token;

    static Object run(String verb, String[] words) throws Exception {
        return switch (verb) {
            case "set" -> client.set(words[0], 0, words[1]).get();
            case "add" -> client.add(words[0], 0, words[1]).get();
            case "get" -> client.get(words[0]);
            case "multi" -> client.getBulk(words).entrySet().stream()
                .map(Object::toString).collect(Collectors.joining(" "));
            case "delete" -> client.delete(words[0]).get();
            case "incr" -> client.incr(words[0], Long.parseLong(words[1]));
            case "decr" -> client.decr(words[0], Long.parseLong(words[1]));
            case "touch" -> client.touch(words[0], Integer.parseInt(words[1])).get();
            case "gets" -> {
                CASValue<Object> item = client.gets(words[0]);
                token = item.getCas();
                yield item.getValue();
            }
            case "cas" -> client.cas(words[0], token, words[1]) == CASResponse.OK;
            case "clear" -> client.flush().get();
            case "pid" -> client.getStats().values().iterator().next().get("pid");
            default -> throw new IllegalArgumentException(verb);
        };
    }

    public static void main(String[] arguments) throws Exception {
        var address = new InetSocketAddress(arguments[1], Integer.parseInt(arguments[2]));
        client = arguments[0].endsWith("-binary")
            ? new MemcachedClient(new BinaryConnectionFactory(), List.of(address))
            : new MemcachedClient(address);
        for (var input = new Scanner(System.in); input.hasNextLine();) {
            String[] words = input.nextLine().split(" ");
            try {
                Object result = run(words[0], Arrays.copyOfRange(words, 1, words.length));
                System.out.println(result == null ? "" : result);
            } catch (Exception error) {
                System.out.println("error: " + error.toString().replace('\n', ' '));
            }
        }
        client.shutdown();
    }
}
