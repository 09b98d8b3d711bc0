package kafka

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/internal/engine"
)

var errSilent = errors.New("the brokers do not answer, or cannot take writes")

// explained marks an error that already says all there is to say.
type explained struct{ error }

func (e explained) Unwrap() error { return e.error }

// explain says what an error from Kafka means to the engine, or to a person.
func (s *session) explain(err error) error {
	is := func(codes ...error) bool {
		for _, code := range codes {
			if errors.Is(err, code) {
				return true
			}
		}
		return false
	}
	_, done := errors.AsType[explained](err)
	_, fault := errors.AsType[*engine.Fault](err)
	if err == nil || done || fault || is(engine.ErrRestart, engine.ErrTooSlow) {
		return err
	}

	_, certificate := errors.AsType[*tls.CertificateVerificationError](err)
	_, firstRead := errors.AsType[*kgo.ErrFirstReadEOF](err)
	_, network := errors.AsType[*net.OpError](err)
	err = fmt.Errorf("kafka: %w", err)
	switch {
	case is(kerr.ProducerFenced, kerr.InvalidProducerEpoch):
		err = fmt.Errorf("%w, or its transaction timed out (%w)", engine.ErrFenced, err)
	case is(kerr.TransactionalIDAuthorizationFailed):
		return &engine.Fault{Err: err, Remedy: fmt.Sprintf("allow Write and Describe on transactional ids with the prefix %q", s.checkpointTopic+".")}
	case is(kerr.TopicAuthorizationFailed):
		return &engine.Fault{Err: err, Remedy: fmt.Sprintf("allow Read, Write and Describe on the topic %q, and Create unless it exists", s.checkpointTopic)}
	case is(kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism, kerr.IllegalSaslState):
		return &engine.Fault{Err: err, Remedy: "check the SASL mechanism and credentials"}
	case certificate:
		return &engine.Fault{Err: err, Remedy: "check the CA certificate, and that the broker's certificate names its host"}
	case network || firstRead:
		err = fmt.Errorf("%w; if the brokers are up, check RELAY_BROKERS and the TLS and SASL settings", err)
	}
	return explained{err}
}
