package connect

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Kafka is the settings for reaching a cluster.
type Kafka struct {
	Brokers string
	TLS     TLS
	SASL    SASL
}

// Options checks the settings, and returns the seeds and the options that reach them.
func (k Kafka) Options() (seeds []string, options []kgo.Opt, err error) {
	if seeds, err = k.seeds(); err != nil {
		return nil, nil, err
	}
	options = []kgo.Opt{kgo.SeedBrokers(seeds...)}
	mechanism, err := k.SASL.mechanism()
	if err != nil {
		return nil, nil, err
	}
	if mechanism != nil {
		options = append(options, kgo.SASL(mechanism))
	}
	if k.TLS.wanted() || k.SASL.name() == awsMSKIAM {
		if _, err := k.TLS.config(); err != nil {
			return nil, nil, err
		}
		options = append(options, kgo.Dialer(k.TLS.dial))
	}
	return seeds, options, nil
}

func (k Kafka) seeds() ([]string, error) {
	seeds := splitList(k.Brokers)
	if len(seeds) == 0 {
		return nil, errors.New("no brokers are set: set RELAY_BROKERS, or --brokers, to a list like kafka-1:9092,kafka-2:9092")
	}
	for i, seed := range seeds {
		if strings.ContainsAny(seed, "/@") {
			return nil, fmt.Errorf("--brokers: entry %d must be host:port, not a URL; security is set with --tls and --sasl-mechanism", i+1)
		}
		if !strings.Contains(seed, ":") {
			seeds[i] += ":9092"
		}
		host, port, _ := net.SplitHostPort(seeds[i])
		if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 || host == "" || strings.ContainsAny(host, `"';=`) {
			return nil, fmt.Errorf("--brokers: %q is not host:port; separate brokers with commas", seed)
		}
	}
	return seeds, nil
}
