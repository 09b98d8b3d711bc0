package main

import (
	"context"
	"fmt"

	"github.com/IBM/sarama"
	wm "github.com/ThreeDotsLabs/watermill"
	wmkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	wmsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"
)

const forwarderTopic = "outbox"

var watermill = &side{
	name: watermillName,
	store: &store{
		install: installWatermill,
		// The row that forwarder.Publisher writes: the message in a JSON envelope.
		insert: `INSERT INTO watermill_` + forwarderTopic + ` (uuid, payload, metadata, transaction_id)
			SELECT gen_random_uuid(), json_build_object(
				'destination_topic', {topic}, 'uuid', gen_random_uuid(),
				'payload', replace(encode({payload}, 'base64'), E'\n', ''),
				'metadata', json_build_object('key', {key}, 'created_at', now())), '{}', pg_current_xact_id()`,
		binary: true,
	},
	start: startChild(watermillName),
}

// newSubscriber has a group of its own, so it starts at the first message.
func newSubscriber(pool *pgxpool.Pool, t tuning) (*wmsql.Subscriber, error) {
	return wmsql.NewSubscriber(wmsql.BeginnerFromPgx(pool), wmsql.SubscriberConfig{
		ConsumerGroup:  uniqueName(),
		PollInterval:   t.milliseconds("poll.ms"),
		SchemaAdapter:  wmsql.DefaultPostgreSQLSchema{SubscribeBatchSize: t.number("batch")},
		OffsetsAdapter: wmsql.DefaultPostgreSQLOffsetsAdapter{},
	}, wm.NopLogger{})
}

func installWatermill(ctx context.Context, db *database) error {
	pool, err := connect(ctx, db.url.String(), 2)
	if err != nil {
		return err
	}
	defer pool.Close()
	subscriber, err := newSubscriber(pool, nil)
	if err != nil {
		return err
	}
	return subscriber.SubscribeInitialize(forwarderTopic)
}

// keyedMarshaler sends the key and the two headers that every side sends.
type keyedMarshaler struct{}

// Marshal implements wmkafka.Marshaler.
func (keyedMarshaler) Marshal(topic string, msg *message.Message) (*sarama.ProducerMessage, error) {
	return &sarama.ProducerMessage{
		Topic: topic, Key: sarama.StringEncoder(msg.Metadata["key"]), Value: sarama.ByteEncoder(msg.Payload),
		Headers: []sarama.RecordHeader{
			{Key: []byte(idHeader), Value: []byte(msg.UUID)},
			{Key: []byte(timeHeader), Value: []byte(msg.Metadata["created_at"])},
		},
	}, nil
}

func runForwarder(ctx context.Context, task childTask) error {
	pool, err := pgxpool.New(ctx, task.DatabaseURL)
	if err != nil {
		return err
	}
	defer pool.Close()
	subscriber, err := newSubscriber(pool, task.Tuning)
	if err != nil {
		return err
	}
	config := wmkafka.DefaultSaramaSyncPublisherConfig()
	config.Producer.RequiredAcks = sarama.WaitForAll
	if err := config.Producer.Compression.UnmarshalText([]byte(task.Tuning["compression"])); err != nil {
		return err
	}
	producer, err := wmkafka.NewPublisher(wmkafka.PublisherConfig{
		Brokers: task.Brokers, Marshaler: keyedMarshaler{}, OverwriteSaramaConfig: config,
	}, wm.NopLogger{})
	if err != nil {
		return err
	}
	forward, err := forwarder.NewForwarder(subscriber, producer, wm.NopLogger{}, forwarder.Config{ForwarderTopic: forwarderTopic})
	if err != nil {
		return err
	}
	fmt.Println(childReady)
	return forward.Run(ctx)
}
