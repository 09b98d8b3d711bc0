package relay

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestConfigTakesSettingsAsPeopleTypeThem(t *testing.T) {
	config, err := Config{Brokers: []string{" a:1, b:2,\n", ""}, Name: "orders.eu\n"}.complete()
	require.NoError(t, err)
	require.Equal(t, []string{"a:1", "b:2"}, config.Brokers)
	require.Equal(t, "orders.eu", config.Name)
	require.Equal(t, time.Hour, config.Retention)
}

func TestNewNamesWhatIsWrong(t *testing.T) {
	seeds := []string{"127.0.0.1:1"}
	for want, config := range map[string]Config{
		"no brokers":          {Brokers: []string{" "}},
		"the name":            {Brokers: seeds, Name: "a b"},
		"retention":           {Brokers: seeds, Retention: -time.Hour},
		"transaction timeout": {Brokers: seeds, TransactionTimeout: time.Millisecond},
		"parked events":       {Brokers: seeds, MaxParkedEvents: -1},
		"port":                {Brokers: []string{"127.0.0.1:kafka"}},
		"Idempotent":          {Brokers: seeds, KafkaOptions: []kgo.Opt{kgo.DisableIdempotentWrite()}},
		"DefaultProduceTopic": {Brokers: seeds, KafkaOptions: []kgo.Opt{kgo.DefaultProduceTopic("x"), kgo.DefaultProduceTopicAlways()}},
		"TransactionalID":     {Brokers: seeds, KafkaOptions: []kgo.Opt{kgo.TransactionalID("mine")}},
		"ConsumerGroup":       {Brokers: seeds, KafkaOptions: []kgo.Opt{kgo.ConsumerGroup("g")}},
	} {
		_, err := New(nil, config)
		require.ErrorContains(t, err, want)
	}
}
