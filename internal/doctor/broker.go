package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/outboxrelay/outbox-relay/internal/inspect"
	"github.com/outboxrelay/outbox-relay/internal/kafka"
)

const (
	transactionLog = "__transaction_state"
	safeReplicas   = 3
)

type partition = kmsg.MetadataResponseTopicPartition

type topic struct {
	err        error
	partitions []partition
	operations int32             // a bit for each that this principal is allowed
	settings   map[string]string // empty if it may not read them
}

// name is the outbox's, or empty if neither the settings nor the database tell.
func (d *doctor) name() string { return d.state.RelayName(d.Name) }

func (d *doctor) checkKafka(ctx context.Context) (err error) {
	if d.KafkaOptions == nil {
		d.add(Fault, "Set RELAY_BROKERS.", "no brokers are set")
		return nil
	}
	if d.client, err = inspect.NewClient(d.KafkaOptions, kgo.RetryTimeout(d.Wait), kgo.DialTimeout(d.Wait)); err != nil {
		return err
	}
	d.admin = kadm.NewClient(d.client)
	metadata, err := d.admin.BrokerMetadata(ctx)
	if err != nil {
		d.add(Fault, "Check RELAY_BROKERS, the TLS and SASL settings, and the network.", "cannot reach Kafka: %v", err)
		return nil
	}
	if d.state.Established() && metadata.Cluster != "" && metadata.Cluster != d.state.KafkaCluster {
		d.add(Fault, `Correct RELAY_BROKERS. If the move is meant, start the relay, and when it stops run "relay repair checkpoint".`,
			"this database has published to the cluster %s, but the brokers are of %s", d.state.KafkaCluster, metadata.Cluster)
		return nil
	}
	d.brokers, d.hasKafka = metadata.Brokers, true
	for _, topic := range d.Topics {
		if i := slices.IndexFunc(d.uses, func(use topicUse) bool { return use.Topic == topic }); i >= 0 {
			d.uses[i].Needed = true
		} else {
			d.uses = append(d.uses, topicUse{topic, true, -1})
		}
	}
	if err := d.describeTopics(ctx); err != nil {
		d.hasKafka = false
		return err
	}
	d.otherwise("cluster %s, brokers: %d", metadata.Cluster, len(d.brokers))
	return nil
}

// ourTopics are those that the relay writes.
func (d *doctor) ourTopics() (names []string) {
	if !d.AtLeastOnce && d.name() != "" {
		names = append(names, kafka.CheckpointTopic(d.name()))
	}
	for _, use := range d.uses {
		names = append(names, use.Topic)
	}
	return names
}

// describeTopics uses bare requests, because kadm's fail whole when one topic is not authorised.
func (d *doctor) describeTopics(ctx context.Context) error {
	layout, settings := kmsg.NewPtrMetadataRequest(), kmsg.NewPtrDescribeConfigsRequest()
	layout.IncludeTopicAuthorizedOperations = true
	for _, name := range append(d.ourTopics(), transactionLog) {
		layout.Topics = append(layout.Topics, kmsg.MetadataRequestTopic{Topic: &name})
		settings.Resources = append(settings.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic,
			ResourceName: name, ConfigNames: []string{"cleanup.policy", "max.message.bytes", "min.insync.replicas"}})
	}
	metadata, err := layout.RequestWith(ctx, d.client)
	if err != nil {
		return err
	}
	described, err := settings.RequestWith(ctx, d.client)
	if err != nil {
		return err
	}
	d.topics = map[string]topic{}
	for _, t := range metadata.Topics {
		d.topics[*t.Topic] = topic{kerr.ErrorForCode(t.ErrorCode), t.Partitions, t.AuthorizedOperations, map[string]string{}}
	}
	for _, resource := range described.Resources {
		for _, config := range resource.Configs {
			if t, known := d.topics[resource.ResourceName]; known && config.Value != nil {
				t.settings[config.Name] = *config.Value
			}
		}
	}
	return nil
}

// brokerSetting returns "" if this principal may not read it.
func (d *doctor) brokerSetting(ctx context.Context, name string) string {
	described, _ := d.admin.DescribeBrokerConfigs(ctx, d.brokers[0].NodeID)
	if len(described) == 0 {
		return ""
	}
	return inspect.Settings(described[0])[name]
}

func (d *doctor) checkTransactions(ctx context.Context) error {
	const unsupported = "Use brokers that have them, or accept repeats with --at-least-once."
	versions, err := kmsg.NewPtrApiVersionsRequest().RequestWith(ctx, d.client)
	if err != nil {
		return err
	}
	for _, needed := range []kmsg.Key{kmsg.InitProducerID, kmsg.EndTxn} {
		if !slices.ContainsFunc(versions.ApiKeys, func(k kmsg.ApiVersionsResponseApiKey) bool { return k.ApiKey == needed.Int16() }) {
			d.add(Fault, unsupported, "the brokers have no transactions: they lack the request %s", needed.Name())
			return nil
		}
	}

	request := kmsg.NewPtrInitProducerIDRequest()
	request.TransactionalID = new(kafka.TransactionalID(cmp.Or(d.name(), "doctor"), d.state.Identity) + ".doctor")
	request.TransactionTimeoutMillis = int32(d.TransactionTimeout.Milliseconds())
	response, err := request.RequestWith(ctx, d.client)
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	switch {
	case errors.Is(err, kerr.TransactionalIDAuthorizationFailed):
		d.idRefused = true
		d.add(Skipped, "See the finding on ACLs.", "this principal may not start a transaction")
	case errors.Is(err, kerr.InvalidTransactionTimeout):
		d.timeoutRefused = true
	case err != nil:
		d.add(Fault, "The transaction log needs as many live brokers as transaction.state.log.min.isr, and at its creation as many as transaction.state.log.replication.factor; both default to more than one.",
			"no coordinator gives out a producer id: %v", err)
	default:
		d.timeoutTaken = true
	}
	d.otherwise("a coordinator answers")
	return nil
}

// checkTimeout goes by the coordinator's answer, since reading its maximum takes an ACL that the relay does not need.
func (d *doctor) checkTimeout(ctx context.Context) error {
	maximum := "maximum"
	if ms, err := strconv.ParseInt(d.brokerSetting(ctx, "transaction.max.timeout.ms"), 10, 64); err == nil {
		maximum = fmt.Sprintf("maximum of %s", time.Duration(ms)*time.Millisecond)
	}
	if d.timeoutRefused {
		d.add(Warning, "Lower RELAY_TRANSACTION_TIMEOUT, or raise transaction.max.timeout.ms.",
			"%s is above the brokers' %s, which the relay then uses; a transaction that takes longer is parked", d.TransactionTimeout, maximum)
	} else if d.timeoutTaken {
		d.otherwise("%s is within the brokers' %s", d.TransactionTimeout, maximum)
	}
	return nil
}

func (d *doctor) checkTransactionLog(ctx context.Context) error {
	// On a new cluster, our probe has only just made the log.
	if errors.Is(d.topics[transactionLog].err, kerr.UnknownTopicOrPartition) {
		if err := d.describeTopics(ctx); err != nil {
			return err
		}
	}
	if err := d.topics[transactionLog].err; err != nil {
		d.add(Skipped, "Run the doctor as a principal with Describe on "+transactionLog+". Some services hide it.", "cannot see %s: %v", transactionLog, err)
		return nil
	}
	d.checkReplicas([]string{transactionLog})
	d.otherwise("all replicas are in sync")
	return nil
}

// checkReplicas reports the topics that take no writes, and those that one more failure could stop or damage.
func (d *doctor) checkReplicas(topics []string) {
	var stopped, lagging, few []string
	for _, topic := range topics {
		// Unknown if we may not read the settings.
		minimum, _ := strconv.Atoi(d.topics[topic].settings["min.insync.replicas"])
		anyPartition := func(is func(partition) bool) bool {
			return slices.ContainsFunc(d.topics[topic].partitions, is)
		}
		switch {
		case anyPartition(func(p partition) bool { return p.Leader < 0 || len(p.ISR) < min(minimum, len(p.Replicas)) }):
			stopped = append(stopped, topic)
		case anyPartition(func(p partition) bool { return len(p.ISR) < len(p.Replicas) }):
			lagging = append(lagging, topic)
		case minimum == 1 || anyPartition(func(p partition) bool { return len(p.Replicas) < safeReplicas }):
			few = append(few, topic)
		}
	}
	d.addFor(stopped, Fault, "Bring the missing brokers back.", "a partition has no leader, or too few replicas in sync to take writes: %s")
	d.addFor(lagging, Warning, "Bring the missing brokers back, or wait for them to catch up.", "a replica is out of sync: %s")
	d.addFor(few, Warning, "In production, use 3 replicas and min.insync.replicas=2.", "the loss of one broker can lose commits or stop writes: %s")
}
