package main

import (
	"context"
	"log"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// epochsLeft is how many transactions and recoveries the relays get before Kafka
// gives them a new producer id. Faults are under way by then.
const epochsLeft = 200

// ageProducer uses up the relay's epochs as so many restarts would. No relay may run.
func (s *system) ageProducer(ctx context.Context) error {
	request := kmsg.NewPtrInitProducerIDRequest()
	request.TransactionalID, request.TransactionTimeoutMillis = &s.transactionalID, 60_000
	for epoch := int16(0); epoch < math.MaxInt16-epochsLeft; {
		err := await(ctx, "a new epoch", func(ctx context.Context) error {
			reply, err := request.RequestWith(ctx, s.direct)
			if err != nil {
				return err
			}
			epoch = reply.ProducerEpoch
			return kerr.ErrorForCode(reply.ErrorCode)
		})
		if err != nil {
			return err
		}
		if epoch%10_000 == 0 {
			log.Printf("the producer's epoch is %d", epoch)
		}
	}
	return nil
}
