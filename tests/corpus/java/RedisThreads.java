import java.io.*;
import java.net.Socket;
import java.time.Instant;

/** Two threads that speak to Redis over plain sockets. It logs with no ids, and the JVM ends on TERM. */
public class RedisThreads {
    static void consume() {
        try (var socket = new Socket("redis", 6379)) {
            var replies = new BufferedReader(new InputStreamReader(socket.getInputStream()));
            while (true) {
                socket.getOutputStream().write("BLPOP %s 0\r\n".formatted(System.getenv("QUEUE")).getBytes());
                // The reply is an array of the list's name and the job, each after its length.
                var kind = "";
                for (int line = 0; line < 5; line++) kind = replies.readLine();
                var prefix = " INFO 1 --- [" + Thread.currentThread().getName() + "] c.e.Importer : ";
                System.out.println(Instant.now() + prefix + "Import begins");
                try {
                    Ledger.job(kind);
                    System.out.println(Instant.now() + prefix + "Import complete");
                } catch (IllegalArgumentException error) {
                    error.printStackTrace();
                }
            }
        } catch (IOException | InterruptedException error) {
            throw new IllegalStateException(error);
        }
    }

    public static void main(String[] arguments) {
        new Thread(RedisThreads::consume).start();
        new Thread(RedisThreads::consume).start();
    }
}
