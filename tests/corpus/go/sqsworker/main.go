// Serial, on SQS through net/http. It is silent, and finishes on TERM.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"os"
	"os/signal"
	"syscall"

	"../ledger"
)

type reply struct {
	Messages []struct{ Body, ReceiptHandle string }
}

func call(ctx context.Context, action string, fields map[string]any) (answer reply) {
	fields["QueueUrl"] = "https://sqs/1/" + os.Getenv("QUEUE")
	body := bytes.NewReader(ledger.Must(json.Marshal(fields)))
	request := ledger.Must(http.NewRequestWithContext(ctx, "POST", "https://sqs/", body))
	request.Header.Set("X-Amz-Target", "AmazonSQS."+action)
	if response, err := http.DefaultClient.Do(request); err == nil {
		defer response.Body.Close()
		json.NewDecoder(response.Body).Decode(&answer)
	}
	return answer
}

func main() {
	ctx, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	for ctx.Err() == nil {
		for _, message := range call(ctx, "ReceiveMessage", map[string]any{"WaitTimeSeconds": 20}).Messages {
			ledger.Job(message.Body)
			call(context.Background(), "DeleteMessage", map[string]any{"ReceiptHandle": message.ReceiptHandle})
		}
	}
}
