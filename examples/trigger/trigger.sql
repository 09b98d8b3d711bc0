-- Publishes every change of an order's status, whoever makes it.
CREATE FUNCTION announce_order() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM outbox.enqueue('orders', NEW.id, jsonb_build_object('id', NEW.id, 'status', NEW.status));
    RETURN NULL;
END $$;

CREATE TRIGGER announce AFTER UPDATE OF status ON orders
FOR EACH ROW WHEN (OLD.status <> NEW.status) EXECUTE FUNCTION announce_order();
