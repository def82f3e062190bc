import java.io.IOException;
import java.net.HttpURLConnection;
import java.net.URI;
import java.util.UUID;

/** Runs a job of the kinds that ledger.py describes, and records it in the test's ledger. */
final class Ledger {
    static void job(String kind) throws IOException, InterruptedException {
        var name = UUID.randomUUID().toString();
        var parts = kind.split("-");
        long millis = parts.length > 1 ? (long) (Double.parseDouble(parts[1]) * 1000) : 0;
        record("start", name);
        switch (parts[0]) {
            case "wait" -> record("attend", name);
            case "spin" -> {
                for (long last = System.currentTimeMillis() + millis; System.currentTimeMillis() < last; ) {}
            }
            default -> Thread.sleep(millis);
        }
        record("finish", name);
        if (parts[0].equals("fail")) throw new IllegalArgumentException("the input is not valid");
    }

    private static void record(String what, String name) throws IOException {
        var uri = URI.create("http://%s/%s/%s/%s".formatted(System.getenv("LEDGER"), what, System.getenv("HOSTNAME"), name));
        var connection = (HttpURLConnection) uri.toURL().openConnection();
        connection.setRequestMethod("POST");
        connection.getInputStream().close();
    }
}
