// A ticker that claims rows of PostgreSQL for up to three goroutines. It logs JSON with slog, and finishes on TERM.
package main

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"../ledger"
	_ "github.com/lib/pq"
)

func main() {
	ctx, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	log := slog.New(slog.NewJSONHandler(os.Stdout, nil))
	db := ledger.Must(sql.Open("postgres", "postgresql://app@postgres/postgres?sslmode=disable"))
	take := fmt.Sprintf("delete from %[1]s where id = (select min(id) from %[1]s) returning id, kind", os.Getenv("QUEUE"))
	slots := make(chan struct{}, 3)
	var jobs sync.WaitGroup
	for range time.Tick(250 * time.Millisecond) {
		if ctx.Err() != nil {
			break
		}
		var id int
		var kind string
		if len(slots) == cap(slots) || db.QueryRow(take).Scan(&id, &kind) != nil {
			continue
		}
		slots <- struct{}{}
		jobs.Go(func() {
			log.Info("sync started", "account", id)
			err := ledger.Job(kind)
			log.Info("sync ended", "account", id, "err", err)
			<-slots
		})
	}
	jobs.Wait()
}
