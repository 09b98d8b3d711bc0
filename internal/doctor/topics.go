package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/outboxrelay/outbox-relay/internal/inspect"
	"github.com/outboxrelay/outbox-relay/internal/kafka"
)

func (d *doctor) checkCheckpointTopic(ctx context.Context) error {
	if d.name() == "" {
		return nil
	}
	const repair = `Make sure that this is the right cluster, and once the relay has stopped over it, run "relay repair checkpoint".`
	name := kafka.CheckpointTopic(d.name())
	t := d.topics[name]
	switch missing := errors.Is(t.err, kerr.UnknownTopicOrPartition); {
	case missing && d.state.Established():
		d.add(Fault, repair, "%s is gone, although this database has published", name)
		return nil
	case missing:
		created, err := d.admin.ValidateCreateTopics(ctx, 1, -1, nil, name)
		if err = cmp.Or(err, created.Error()); err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
			d.add(Fault, "Create it with one partition and cleanup.policy=compact.", "%s does not exist, and the relay cannot create it: %v", name, err)
		}
		d.otherwise("the relay will create %s", name)
		return nil
	case t.err != nil:
		d.add(Skipped, "See the finding on ACLs.", "cannot see %s: %v", name, t.err)
		return nil //nolint:nilerr // reported as a finding
	}

	switch policy := t.settings["cleanup.policy"]; policy {
	case "compact":
	case "":
		d.add(Skipped, "Run the doctor as a principal with DescribeConfigs on it.", "cannot read the cleanup.policy of %s", name)
	default:
		d.add(Fault, "Set its cleanup.policy to exactly compact.", "%s has cleanup.policy=%s, so Kafka can delete the checkpoint", name, policy)
	}
	d.checkReplicas([]string{name})
	if d.state.Established() && d.readable(name) {
		starts, err := inspect.Listed(d.admin.ListStartOffsets(ctx, name))
		if err != nil {
			return err
		}
		ends, err := inspect.Listed(d.admin.ListEndOffsets(ctx, name))
		if err != nil {
			return err
		}
		if starts[name][0].Offset == ends[name][0].Offset {
			d.add(Fault, repair, "%s is empty, although this database has published", name)
		}
	}
	d.otherwise("%s is compacted, and all its replicas are in sync", name)
	return nil
}

// readable reports whether a topic exists, and all its partitions have leaders.
func (d *doctor) readable(name string) bool {
	for _, p := range d.topics[name].partitions {
		if p.Leader < 0 {
			return false
		}
	}
	return d.topics[name].err == nil
}

func (t topic) denies(operation kmsg.ACLOperation) bool {
	// A negative set means that the broker does not tell.
	return errors.Is(t.err, kerr.TopicAuthorizationFailed) || t.err == nil && t.operations >= 0 && t.operations&(1<<operation) == 0
}

func (d *doctor) checkACLs(context.Context) error {
	checkpoints := kafka.CheckpointTopic(d.name())
	if d.idRefused {
		d.add(Fault, fmt.Sprintf("Allow Write and Describe on the transactional ids with the prefix %q.", checkpoints+"."),
			"this principal may not use the relay's transactional ids")
	}
	if t := d.topics[checkpoints]; !d.AtLeastOnce && d.name() != "" && (t.denies(kmsg.ACLOperationRead) || t.denies(kmsg.ACLOperationWrite)) {
		d.add(Fault, "Allow Read, Write and Describe on it.", "this principal may not read and write the checkpoint topic %s", checkpoints)
	}
	var denied []string
	for _, use := range d.uses {
		if d.topics[use.Topic].denies(kmsg.ACLOperationWrite) {
			denied = append(denied, use.Topic)
		}
	}
	d.addFor(denied, Fault, "Allow Write on them.", "this principal may not write to: %s")
	d.otherwise("this principal is denied nothing that the relay needs")
	return nil
}

func (d *doctor) checkTopics(ctx context.Context) error {
	var existing, missing, gone, short, small []string
	for _, use := range d.uses {
		switch t := d.topics[use.Topic]; {
		case errors.Is(t.err, kerr.TopicAuthorizationFailed): // a finding on ACLs
		case t.err != nil && use.Needed:
			missing = append(missing, use.Topic)
		case t.err != nil:
			gone = append(gone, use.Topic)
		default:
			existing = append(existing, use.Topic)
			if int(use.HighestPartition) >= len(t.partitions) {
				short = append(short, fmt.Sprintf("%s/%d", use.Topic, use.HighestPartition))
			}
			if limit, err := strconv.ParseInt(t.settings["max.message.bytes"], 10, 64); err == nil && limit <= d.maxEventBytes {
				small = append(small, use.Topic)
			}
		}
	}
	if missing != nil && d.brokerSetting(ctx, "auto.create.topics.enable") == "true" {
		d.addFor(missing, Warning, "Create them yourself, unless the brokers' defaults suit them.", "the brokers will create these missing topics: %s")
	} else {
		d.addFor(missing, Fault, `Create them, or use "relay parked redirect".`, "these topics do not exist: %s")
	}
	d.addFor(gone, Warning, `If that was a mistake, create them again and use "relay replay".`, "these topics were deleted after events were published to them: %s")
	d.addFor(short, Fault, `Add partitions, or use "relay parked redirect".`, "events name partitions that do not exist: %s")
	d.addFor(small, Warning, fmt.Sprintf("Raise their max.message.bytes above %d.", d.maxEventBytes),
		"enqueue accepts events that are too large for these topics, and would be parked: %s")
	d.checkReplicas(existing)
	d.otherwise("%d in use, all healthy", len(existing))
	return nil
}
