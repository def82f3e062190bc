// Serial, on RabbitMQ. It logs with the standard logger. It has no handler for TERM, so Go's runtime ends it.
package main

import (
	"log"
	"os"

	"../ledger"
	amqp "github.com/rabbitmq/amqp091-go"
)

func main() {
	channel := ledger.Must(ledger.Must(amqp.Dial("amqp://guest:guest@rabbitmq")).Channel())
	channel.Qos(1, 0, false)
	log.Print(" [*] Waiting for messages")
	for delivery := range ledger.Must(channel.Consume(os.Getenv("QUEUE"), "", false, false, false, false, nil)) {
		log.Printf("Received a message: %s", delivery.Body)
		if err := ledger.Job(string(delivery.Body)); err != nil {
			log.Printf("Error: %v", err)
		} else {
			log.Print("Done")
		}
		delivery.Ack(false)
	}
}
