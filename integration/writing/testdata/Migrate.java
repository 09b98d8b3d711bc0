import org.flywaydb.core.Flyway;

/** Runs Flyway, on its defaults, over the directory in the first argument. */
public class Migrate {
    public static void main(String[] args) {
        Flyway.configure().dataSource(System.getenv("JDBC_URL"), null, null).locations("filesystem:" + args[0]).load().migrate();
    }
}
