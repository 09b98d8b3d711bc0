package outbox

import (
	"database/sql"
	"os/exec"
	"reflect"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
)

func TestOnlyTransactionsCompile(t *testing.T) {
	require.Implements(t, (*SQLTx)(nil), &sql.Tx{})
	for _, other := range []any{&sql.DB{}, &sql.Conn{}, &pgx.Conn{}, &pgxpool.Pool{}, &pgxpool.Conn{}} {
		require.False(t, reflect.TypeOf(other).Implements(reflect.TypeFor[SQLTx]()), "%T", other)
		require.False(t, reflect.TypeOf(other).Implements(reflect.TypeFor[pgx.Tx]()), "%T", other)
	}
}

func TestLinksNoKafkaCode(t *testing.T) {
	packages, err := exec.Command("go", "list", "-deps", ".", "./outboxtest").Output()
	require.NoError(t, err)
	require.Contains(t, string(packages), "jackc/pgx")
	require.NotContains(t, string(packages), "franz-go")
}

func TestOnlySmallMessagesShareAnInsert(t *testing.T) {
	for size, want := range map[int]string{alikeBytes: enqueueAlikeSQL, alikeBytes + 1: enqueueEachSQL} {
		message := Message{Topic: "t", Value: make([]byte, size)}
		statement, _ := encode([]Message{message, message})
		require.Equal(t, want, statement, "%d bytes", size)
	}
}

func TestCloudEventRefusals(t *testing.T) {
	for field, events := range map[string][]CloudEvent{
		"Source":     {{Type: "t"}, {Type: "t", Source: "%zz"}},
		"Type":       {{Source: "/s"}},
		"DataSchema": {{Source: "/s", Type: "t", DataSchema: "relative"}},
		"Extensions": {
			{Source: "/s", Type: "t", Extensions: map[string]string{"Tenant": ""}},
			{Source: "/s", Type: "t", Extensions: map[string]string{"id": ""}},
		},
	} {
		for _, event := range events {
			_, err := event.Message("orders", nil)
			require.ErrorIs(t, err, ErrInvalid)
			require.ErrorContains(t, err, field)
		}
	}
}
