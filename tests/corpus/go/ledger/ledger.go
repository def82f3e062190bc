// Package ledger runs a job of the kinds that ledger.py describes, and records it in the test's ledger.
package ledger

import (
	"crypto/rand"
	"errors"
	"net/http"
	"os"
	"strings"
	"time"
)

// Must ends a worker that cannot reach its broker or the ledger.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func Job(kind string) error {
	path := "/" + Must(os.Hostname()) + "/" + rand.Text()
	record := func(what string) { Must(http.Post("http://"+os.Getenv("LEDGER")+"/"+what+path, "", nil)).Body.Close() }
	verb, seconds, _ := strings.Cut(kind, "-")
	length, _ := time.ParseDuration(seconds + "s")
	record("start")
	switch verb {
	case "wait":
		record("attend")
	case "spin":
		for began := time.Now(); time.Since(began) < length; {
		}
	default:
		time.Sleep(length)
	}
	record("finish")
	if verb == "fail" {
		return errors.New("the input is not valid")
	}
	return nil
}
