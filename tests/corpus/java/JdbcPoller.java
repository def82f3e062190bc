import java.sql.DriverManager;

/** Serial, polling PostgreSQL twice a second. It is silent. It has no shutdown hook, so the JVM ends on TERM. */
public class JdbcPoller {
    public static void main(String[] arguments) throws Exception {
        var db = DriverManager.getConnection("jdbc:postgresql://postgres/postgres?user=app");
        var take = db.prepareStatement(
            "delete from %1$s where id = (select min(id) from %1$s) returning kind".formatted(System.getenv("QUEUE")));
        while (true) {
            try (var row = take.executeQuery()) {
                if (row.next()) Ledger.job(row.getString(1));
                else Thread.sleep(500);
            } catch (IllegalArgumentException _) {
                // A job that fails is dropped.
            }
        }
    }
}
