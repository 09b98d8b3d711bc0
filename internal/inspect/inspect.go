// Package inspect holds the questions to Kafka that doctor, verify and replay share.
package inspect

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// PollEvery is the pause between two looks at something that should soon change.
const PollEvery = 100 * time.Millisecond

// NewClient returns a client that notices a new partition leader quickly.
func NewClient(options []kgo.Opt, more ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(slices.Concat([]kgo.Opt{kgo.MetadataMinAge(PollEvery)}, options, more)...)
}

// RequireCluster fails unless the brokers answer, and are of the cluster with this id. An empty id accepts any.
func RequireCluster(ctx context.Context, admin *kadm.Client, id string) error {
	metadata, err := admin.BrokerMetadata(ctx)
	if err != nil {
		return fmt.Errorf("cannot reach Kafka; check RELAY_BROKERS and the TLS and SASL settings: %w", err)
	}
	if id != "" && metadata.Cluster != "" && metadata.Cluster != id {
		return fmt.Errorf("this database publishes to the Kafka cluster %s, but RELAY_BROKERS reaches %s", id, metadata.Cluster)
	}
	return nil
}

// Listed takes the results of a kadm.Client's List...Offsets, and fails if any partition did.
func Listed(offsets kadm.ListedOffsets, err error) (kadm.ListedOffsets, error) {
	if err = cmp.Or(err, offsets.Error()); err != nil {
		return nil, fmt.Errorf("list offsets: %w", err)
	}
	return offsets, nil
}

// AwaitStable returns the topics' end offsets, once a read_committed consumer
// can reach them all. If wait passes first, held are the offsets at which it would stand.
func AwaitStable(ctx context.Context, admin *kadm.Client, topics []string, wait time.Duration) (ends kadm.ListedOffsets, held []kadm.ListedOffset, err error) {
	if ends, err = Listed(admin.ListEndOffsets(ctx, topics...)); err != nil {
		return nil, nil, err
	}
	for deadline := time.Now().Add(wait); ; time.Sleep(PollEvery) {
		stable, err := Listed(admin.ListCommittedOffsets(ctx, topics...))
		held = nil
		stable.Each(func(o kadm.ListedOffset) {
			if end, _ := ends.Lookup(o.Topic, o.Partition); o.Offset < end.Offset {
				held = append(held, o)
			}
		})
		if held == nil || time.Now().After(deadline) {
			slices.SortFunc(held, func(a, b kadm.ListedOffset) int {
				return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
			})
			return ends, held, err
		}
	}
}

// Settings returns a topic's or broker's configuration by name.
func Settings(resource kadm.ResourceConfig) map[string]string {
	settings := make(map[string]string, len(resource.Configs))
	for _, config := range resource.Configs {
		settings[config.Key] = config.MaybeValue()
	}
	return settings
}
