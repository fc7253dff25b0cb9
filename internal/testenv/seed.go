package testenv

import (
	"flag"
	"strconv"
	"testing"
)

// Seed has rapid make a fixed series of that many draws. Giving -rapid.seed leaves both to the flags.
func Seed(t testing.TB, checks int) {
	t.Helper()
	if flag.Lookup("rapid.seed").Value.String() != "0" {
		return
	}
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": strconv.Itoa(checks)} {
		setting := flag.Lookup(name).Value
		before := setting.String()
		if err := setting.Set(value); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = setting.Set(before) })
	}
}
