// Serial, on NATS JetStream. It is silent, and finishes on TERM.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"../ledger"
	"github.com/nats-io/nats.go"
)

func main() {
	ctx, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	queue := os.Getenv("QUEUE")
	stream := ledger.Must(ledger.Must(nats.Connect("nats://nats")).JetStream())
	subscription := ledger.Must(stream.PullSubscribe("", "workers", nats.Bind(queue, "workers")))
	for ctx.Err() == nil {
		poll, cancel := context.WithTimeout(ctx, 5*time.Second)
		messages, _ := subscription.Fetch(1, nats.Context(poll))
		cancel()
		for _, message := range messages {
			ledger.Job(string(message.Data))
			message.AckSync()
		}
	}
}
