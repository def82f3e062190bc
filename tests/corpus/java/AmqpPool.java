import com.rabbitmq.client.*;
import java.util.concurrent.*;
import java.util.logging.*;

/** A pool of three threads, fed by RabbitMQ. It logs on two lines with java.util.logging, and finishes on TERM. */
public class AmqpPool {
    public static void main(String[] arguments) throws Exception {
        var log = Logger.getLogger("invoices");
        var factory = new ConnectionFactory();
        factory.setHost("rabbitmq");
        var channel = factory.newConnection().createChannel();
        var pool = Executors.newFixedThreadPool(3);
        channel.basicQos(3);
        DeliverCallback onDelivery = (_, delivery) -> pool.submit(() -> {
            long tag = delivery.getEnvelope().getDeliveryTag();
            log.info("Rendering invoice " + tag);
            try {
                Ledger.job(new String(delivery.getBody()));
                log.info("Rendered invoice " + tag);
            } catch (IllegalArgumentException error) {
                log.log(Level.SEVERE, "Rendering failed for invoice " + tag, error);
            }
            channel.basicAck(tag, false);
            return null;
        });
        var consumer = channel.basicConsume(System.getenv("QUEUE"), false, onDelivery, (CancelCallback) _ -> {});
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            try {
                channel.basicCancel(consumer);
            } catch (java.io.IOException error) {
                error.printStackTrace();
            }
            pool.close();
        }));
    }
}
