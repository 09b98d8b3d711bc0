import java.sql.DriverManager;
import java.sql.SQLException;

/**
 * Pays an order and enqueues its event. JDBC_URL names a migrated database that has ../schema.sql.
 * Run it with the Postgres driver: java -cp postgresql.jar Write.java
 */
public class Write {
    public static void main(String[] args) throws SQLException {
        try (var db = DriverManager.getConnection(System.getenv("JDBC_URL"));
             var update = db.prepareStatement("UPDATE orders SET status = 'paid' WHERE id = ?");
             var enqueue = db.prepareStatement("SELECT outbox.enqueue(?, ?, ?)")) {
            db.setAutoCommit(false);
            update.setLong(1, 42);
            update.executeUpdate();
            enqueue.setString(1, "orders");
            enqueue.setLong(2, 42);
            enqueue.setString(3, "{\"id\":42,\"status\":\"paid\"}");
            enqueue.execute();
            db.commit();
        }
    }
}
