import com.rabbitmq.client.ConnectionFactory;
import java.util.concurrent.*;

/** Serial, asking RabbitMQ for a message each second. It is silent, and finishes on TERM. */
public class AmqpGetter {
    public static void main(String[] arguments) throws Exception {
        var factory = new ConnectionFactory();
        factory.setHost("rabbitmq");
        var channel = factory.newConnection().createChannel();
        var timer = Executors.newSingleThreadScheduledExecutor();
        Runtime.getRuntime().addShutdownHook(new Thread(timer::close));
        Callable<Void> drain = () -> {
            while (!timer.isShutdown()) {
                var message = channel.basicGet(System.getenv("QUEUE"), true);
                if (message == null) break;
                Ledger.job(new String(message.getBody()));
            }
            return null;
        };
        timer.scheduleWithFixedDelay(() -> new FutureTask<>(drain).run(), 0, 1, TimeUnit.SECONDS);
    }
}
