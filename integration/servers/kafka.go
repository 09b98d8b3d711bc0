package servers

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/outboxrelay/outbox-relay/integration/proxy"
)

// The pinned versions of Apache Kafka.
const (
	// DefaultKafka speaks transaction version 2, unless told otherwise.
	DefaultKafka = "4.4.0"
	// OldestKafka is the oldest supported, and speaks transaction version 1.
	OldestKafka = "3.9.2"
)

// KafkaOptions describes a KRaft cluster. The zero value suits a test: one broker
// of DefaultKafka that creates no topics by itself.
type KafkaOptions struct {
	// Version is DefaultKafka or OldestKafka.
	Version string
	// TransactionVersion is 1 or 2 on Kafka 4. Zero means the version's own.
	TransactionVersion int
	// Brokers is the number of nodes, and the default replication factor.
	Brokers int
	// Production gives the JVM the flags of Kafka's start script, and the
	// internal topics their usual size, for measuring.
	Production bool
	// Proxied makes each broker advertise its Proxy to clients. Traffic between
	// brokers stays direct.
	Proxied bool
	// Listeners maps the name of each further listener to its security protocol.
	// The plaintext ones remain, so an authorizer needs User:ANONYMOUS in super.users.
	Listeners map[string]string
	// Properties go into server.properties, over the harness's own.
	Properties map[string]string
	// FormatArgs are added to those of the storage tool, such as --add-scram.
	FormatArgs []string
}

// Kafka is a running cluster.
type Kafka struct {
	// Brokers are the nodes; each one's ID is its index.
	Brokers []*Broker
}

// Broker is one node, both broker and controller. Its Process has Kill, Freeze
// and Thaw, and is replaced by each Start.
type Broker struct {
	*Process
	workdir
	// ID is the node's id.
	ID int32
	// Proxy carries the clients' traffic, if the cluster is Proxied.
	Proxy *proxy.Proxy

	listeners map[string]string
	jvm, jars []string
}

// The listeners that every broker has.
const (
	clientListener     = "CLIENT"
	internalListener   = "INTERNAL"
	controllerListener = "CONTROLLER"
)

// StartKafka starts a cluster and waits until it has committed a transaction.
func StartKafka(ctx context.Context, opts KafkaOptions) (*Kafka, error) {
	k := &Kafka{}
	if err := k.start(ctx, opts); err != nil {
		k.Close()
		return nil, err
	}
	return k, nil
}

func (k *Kafka) start(ctx context.Context, opts KafkaOptions) error {
	if _, err := exec.LookPath("java"); err != nil {
		return fmt.Errorf("a real Kafka needs Java 17 or later: %w", err)
	}
	jars, err := KafkaJars(ctx, cmp.Or(opts.Version, DefaultKafka))
	if err != nil {
		return err
	}
	protocols := map[string]string{clientListener: "PLAINTEXT", internalListener: "PLAINTEXT", controllerListener: "PLAINTEXT"}
	maps.Copy(protocols, opts.Listeners)
	opts.Listeners = protocols
	for range max(1, opts.Brokers) {
		if err := k.addBroker(opts, jars); err != nil {
			return err
		}
	}

	// A leading dash would read as a flag, and Text has none.
	clusterID := base64.RawURLEncoding.EncodeToString([]byte(rand.Text()[:16]))
	format := append([]string{"kafka.tools.StorageTool", "format", "--cluster-id", clusterID, "--config", "server.properties"}, opts.FormatArgs...)
	if opts.TransactionVersion != 0 {
		format = append(format, "--feature", "transaction.version="+strconv.Itoa(opts.TransactionVersion))
	}
	starts, startCtx := errgroup.WithContext(ctx)
	for _, b := range k.Brokers {
		starts.Go(func() error {
			if err := os.WriteFile(b.path("server.properties"), []byte(assignments("%s=%s", k.properties(b, opts))), 0o600); err != nil {
				return err
			}
			tool := Java(startCtx, jars, format...)
			tool.Dir = b.dir
			if _, err := output(tool); err != nil {
				return err
			}
			return b.Start(startCtx)
		})
	}
	if err := starts.Wait(); err != nil {
		return err
	}
	return k.Ready(ctx)
}

func (k *Kafka) addBroker(opts KafkaOptions, jars []string) error {
	dir, err := newWorkdir("kafka")
	if err != nil {
		return err
	}
	b := &Broker{workdir: dir, ID: int32(len(k.Brokers)), listeners: map[string]string{}, jvm: quickJVM, jars: jars}
	k.Brokers = append(k.Brokers, b)
	if opts.Production {
		b.jvm = []string{"-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35", "-XX:MaxInlineLevel=15"}
	}
	for name := range opts.Listeners {
		if b.listeners[name], err = FreeAddr(); err != nil {
			return err
		}
	}
	if opts.Proxied {
		b.Proxy, err = proxy.New(b.listeners[clientListener])
	}
	return err
}

func (k *Kafka) properties(b *Broker, opts KafkaOptions) map[string]string {
	var voters, listeners, advertised, protocols []string
	for _, peer := range k.Brokers {
		voters = append(voters, fmt.Sprintf("%d@%s", peer.ID, peer.listeners[controllerListener]))
	}
	for _, name := range slices.Sorted(maps.Keys(b.listeners)) {
		listeners = append(listeners, name+"://"+b.listeners[name])
		protocols = append(protocols, name+":"+opts.Listeners[name])
		if name != controllerListener {
			advertised = append(advertised, name+"://"+b.listenerAddr(name))
		}
	}
	replicas, quorum := strconv.Itoa(len(k.Brokers)), strconv.Itoa(len(k.Brokers)/2+1)
	properties := map[string]string{
		"node.id":                                  strconv.Itoa(int(b.ID)),
		"process.roles":                            "broker,controller",
		"controller.quorum.voters":                 strings.Join(voters, ","),
		"controller.listener.names":                controllerListener,
		"inter.broker.listener.name":               internalListener,
		"listeners":                                strings.Join(listeners, ","),
		"advertised.listeners":                     strings.Join(advertised, ","),
		"listener.security.protocol.map":           strings.Join(protocols, ","),
		"log.dirs":                                 b.path("data"),
		"auto.create.topics.enable":                "false",
		"group.initial.rebalance.delay.ms":         "0",
		"default.replication.factor":               replicas,
		"offsets.topic.replication.factor":         replicas,
		"transaction.state.log.replication.factor": replicas,
		"min.insync.replicas":                      quorum,
		"transaction.state.log.min.isr":            quorum,
	}
	if !opts.Production {
		properties["offsets.topic.num.partitions"] = "3"
		properties["transaction.state.log.num.partitions"] = "3"
		properties["log.cleaner.dedupe.buffer.size"] = "8388608"
	}
	maps.Copy(properties, opts.Properties)
	return properties
}

// Seeds returns the address that each broker advertises to clients.
func (k *Kafka) Seeds() []string { return k.ListenerSeeds(clientListener) }

// DirectSeeds returns plaintext addresses that bypass the proxies.
func (k *Kafka) DirectSeeds() []string { return k.ListenerSeeds(internalListener) }

// ListenerSeeds returns each broker's address for one of KafkaOptions.Listeners.
func (k *Kafka) ListenerSeeds(name string) []string {
	var seeds []string
	for _, b := range k.Brokers {
		seeds = append(seeds, b.listenerAddr(name))
	}
	return seeds
}

// Ready waits until the cluster commits a transaction, which is the only sign
// that its coordinators have loaded.
func (k *Kafka) Ready(ctx context.Context) error {
	first := k.Brokers[0]
	return first.explain("wait for Kafka", first.await(ctx, k.commitTransaction))
}

func (k *Kafka) commitTransaction(ctx context.Context) error {
	const topic = "harness-ready"
	client, err := kgo.NewClient(kgo.SeedBrokers(k.DirectSeeds()...), kgo.TransactionalID(topic), kgo.WithContext(ctx),
		kgo.TransactionTimeout(5*time.Second), // some tests lower the broker's maximum
		kgo.MetadataMinAge(50*time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }))
	if err != nil {
		return err
	}
	defer client.Close()
	defer context.AfterFunc(ctx, client.Close)() // an unanswered batch ignores its context
	if _, err := kadm.NewClient(client).CreateTopic(ctx, 1, int16(len(k.Brokers)), nil, topic); err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
		return err
	}
	if err := client.BeginTransaction(); err != nil {
		return err
	}
	if err := client.ProduceSync(ctx, &kgo.Record{Topic: topic}).FirstErr(); err != nil {
		return err
	}
	return client.EndTransaction(ctx, kgo.TryCommit)
}

// Close ends the brokers and deletes their files.
func (k *Kafka) Close() {
	for _, b := range k.Brokers {
		b.Kill()
		if b.Proxy != nil {
			b.Proxy.Close()
		}
		b.remove()
	}
}

// listenerAddr returns the address that the broker advertises for a listener.
func (b *Broker) listenerAddr(name string) string {
	if name == clientListener && b.Proxy != nil {
		return b.Proxy.Addr()
	}
	return b.listeners[name]
}

// Start starts a stopped or killed broker and waits until it listens. Kafka.Ready
// tells when it serves.
func (b *Broker) Start(ctx context.Context) error {
	process, err := b.spawn(java(context.Background(), b.jvm, b.jars,
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dorg.slf4j.simpleLogger.showDateTime=true",
		"kafka.Kafka", "server.properties"), "KILL")
	if err != nil {
		return err
	}
	b.Process = process
	return b.explain(fmt.Sprintf("start broker %d", b.ID), b.await(ctx, listening(b.listeners[clientListener])))
}

// Stop shuts the broker down cleanly.
func (b *Broker) Stop() { b.stop(syscall.SIGTERM) }
