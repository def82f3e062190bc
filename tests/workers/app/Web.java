import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import org.apache.catalina.startup.Tomcat;

/** An app on embedded Tomcat. `GET /?SECONDS` takes that long; `GET /?KIND` is a job in the ledger. */
public final class Web extends HttpServlet {
    @Override
    protected void doGet(HttpServletRequest request, HttpServletResponse response) throws IOException {
        var query = request.getQueryString();
        try {
            if (query.matches("\\d+")) Thread.sleep(Long.parseLong(query) * 1000);
            else Ledger.job(query);
        } catch (InterruptedException error) {
            throw new IOException(error);
        }
        response.getWriter().print("done");
    }

    public static void main(String[] arguments) throws Exception {
        var tomcat = new Tomcat();
        tomcat.setBaseDir("/tmp");
        // As under Spring Boot. Otherwise the port opens, and the pod is ready, long before a starved JVM can answer.
        tomcat.getConnector().setProperty("bindOnInit", "false");
        Tomcat.addServlet(tomcat.addContext("", null), "web", new Web()).addMapping("/");
        tomcat.start();
        tomcat.getServer().await();
    }
}
