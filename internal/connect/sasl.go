package connect

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

const awsMSKIAM = "AWS-MSK-IAM"

// SASL is the settings for signing in to Kafka.
type SASL struct {
	Mechanism          string
	Username, Password Secret // for OAUTHBEARER, the client id and secret
	TokenURL           string
	Scopes, Extensions string // lists
	AWSRegion          string
}

func (s SASL) name() string { return strings.ReplaceAll(strings.ToUpper(s.Mechanism), "_", "-") }

// mechanism returns nil if SASL is not wanted.
func (s SASL) mechanism() (sasl.Mechanism, error) {
	scramAuth := func(context.Context) (scram.Auth, error) {
		user, password, err := s.credentials()
		return scram.Auth{User: user, Pass: password}, err
	}
	var mechanism sasl.Mechanism
	switch s.name() {
	case "":
		if s.Username.given() || s.Password.given() || s.TokenURL != "" || s.AWSRegion != "" {
			return nil, errors.New("SASL settings are given, but no --sasl-mechanism")
		}
		return nil, nil
	case "PLAIN":
		mechanism = plain.Plain(func(context.Context) (plain.Auth, error) {
			user, password, err := s.credentials()
			return plain.Auth{User: user, Pass: password}, err
		})
	case "SCRAM-SHA-256":
		mechanism = scram.Sha256(scramAuth)
	case "SCRAM-SHA-512":
		mechanism = scram.Sha512(scramAuth)
	case "OAUTHBEARER":
		var err error
		if mechanism, err = s.oauthBearer(); err != nil {
			return nil, err
		}
	case awsMSKIAM:
		return s.mskIAM()
	default:
		return nil, fmt.Errorf("--sasl-mechanism must be PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or AWS-MSK-IAM, not %q", s.Mechanism)
	}
	_, _, err := s.credentials()
	return mechanism, err
}

func (s SASL) credentials() (user, password string, err error) {
	if !s.Username.given() || !s.Password.given() {
		return "", "", fmt.Errorf("%s needs %s and %s", s.name(), s.Username.Setting, s.Password.Setting)
	}
	user, userErr := s.Username.readLine()
	password, passwordErr := s.Password.readLine()
	return user, password, errors.Join(userErr, passwordErr)
}
