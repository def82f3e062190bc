// Three goroutines, each with its own connection to Redis. It logs with slog, and finishes on TERM.
package main

import (
	"context"
	"crypto/rand"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"../ledger"
	"github.com/gomodule/redigo/redis"
)

func main() {
	ctx, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	var workers sync.WaitGroup
	for slot := range 3 {
		workers.Go(func() {
			conn := ledger.Must(redis.Dial("tcp", "redis:6379"))
			for ctx.Err() == nil {
				item, err := redis.Strings(conn.Do("BLPOP", os.Getenv("QUEUE"), 1))
				if err != nil {
					continue
				}
				log := log.With("job", rand.Text()[:8], "slot", slot)
				log.Info("picked up")
				if err := ledger.Job(item[1]); err != nil {
					log.Error("gave up", "err", err)
				} else {
					log.Info("completed")
				}
			}
		})
	}
	workers.Wait()
}
