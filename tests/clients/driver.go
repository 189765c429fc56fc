// Drives gomemcache. Arguments: CLIENT HOST PORT. See tests/integration/harness/driver.py.
package main

import (
	"bufio"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/bradfitz/gomemcache/memcache"
)

var client = memcache.New(os.Args[2] + ":" + os.Args[3])

// The last item read, which holds the token for a CAS.
var last *memcache.Item

func outcome(err error) (any, error) {
	if err == memcache.ErrNotStored || err == memcache.ErrCASConflict {
		return false, nil
	}
	return true, err
}

func get(key string) (value any, err error) {
	if last, err = client.Get(key); err == nil {
		return string(last.Value), nil
	} else if err == memcache.ErrCacheMiss {
		return "", nil
	}
	return nil, err
}

func run(verb string, words []string) (any, error) {
	item := func() *memcache.Item { return &memcache.Item{Key: words[0], Value: []byte(words[1])} }
	number := func() uint64 { n, _ := strconv.ParseUint(words[1], 10, 64); return n }
	switch verb {
	case "set":
		return outcome(client.Set(item()))
	case "add":
		return outcome(client.Add(item()))
	case "get", "gets":
		return get(words[0])
	case "multi":
		found, err := client.GetMulti(words)
		var pairs []string
		for key, item := range found {
			pairs = append(pairs, key+"="+string(item.Value))
		}
		return strings.Join(pairs, " "), err
	case "delete":
		return outcome(client.Delete(words[0]))
	case "incr":
		return client.Increment(words[0], number())
	case "decr":
		return client.Decrement(words[0], number())
	case "touch":
		return outcome(client.Touch(words[0], int32(number())))
	case "cas":
		last.Value = []byte(words[1])
		return outcome(client.CompareAndSwap(last))
	case "clear":
		return outcome(client.FlushAll())
	}
	return nil, fmt.Errorf("unknown verb %q", verb)
}

func main() {
	input := bufio.NewScanner(os.Stdin)
	input.Buffer(nil, 1<<20)
	for input.Scan() {
		words := strings.Fields(input.Text())
		if result, err := run(words[0], words[1:]); err != nil {
			fmt.Println("error:", err)
		} else {
			fmt.Println(result)
		}
	}
}
