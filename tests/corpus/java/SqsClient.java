import java.net.URI;
import java.net.http.*;
import java.time.LocalTime;
import java.util.regex.Pattern;

/** Serial, on SQS through the JDK's own HTTP client. It logs in Logback's layout, and finishes on TERM. */
public class SqsClient {
    static final Pattern MESSAGE = Pattern.compile("\"MessageId\": \"(.+?)\", \"ReceiptHandle\": \"(.+?)\", \"Body\": \"(.+?)\"");
    static volatile boolean running = true;

    static void log(String level, String text) {
        System.out.printf("%tT.%<tL [main] %-5s com.example.Listener - %s%n", LocalTime.now(), level, text);
    }

    static String call(HttpClient client, String action, String fields) throws Exception {
        var body = "{\"QueueUrl\": \"https://sqs/1/%s\", %s}".formatted(System.getenv("QUEUE"), fields);
        var request = HttpRequest.newBuilder(URI.create("https://sqs/")).header("X-Amz-Target", "AmazonSQS." + action)
            .POST(HttpRequest.BodyPublishers.ofString(body)).build();
        return client.send(request, HttpResponse.BodyHandlers.ofString()).body();
    }

    public static void main(String[] arguments) throws Exception {
        var main = Thread.currentThread();
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            running = false;
            try {
                main.join();
            } catch (InterruptedException error) {
                error.printStackTrace();
            }
        }));
        var client = HttpClient.newHttpClient();
        while (running) {
            var message = MESSAGE.matcher(call(client, "ReceiveMessage", "\"WaitTimeSeconds\": 2"));
            if (!message.find()) continue;
            log("INFO", "BEGIN id=" + message.group(1));
            try {
                Ledger.job(message.group(3));
                log("INFO", "END id=" + message.group(1) + " status=OK");
            } catch (IllegalArgumentException error) {
                log("WARN", "END id=" + message.group(1) + " status=FAILED " + error);
            }
            call(client, "DeleteMessage", "\"ReceiptHandle\": \"" + message.group(2) + "\"");
        }
    }
}
