package connect

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestBrokerListsAsPeopleTypeThem(t *testing.T) {
	for _, text := range []string{"a:1,b:9092,[::1]:3", " a:1, b ,[::1]:3,\n", "a:1 b\n[::1]:3", `"a:1,b,[::1]:3"`} {
		seeds, _, err := Kafka{Brokers: text}.Options()
		require.NoError(t, err, text)
		require.Equal(t, []string{"a:1", "b:9092", "[::1]:3"}, seeds)
	}
}

func TestBadKafkaSettingsAreNamed(t *testing.T) {
	user, hush := Secret{Value: "u"}, Secret{Value: "hush"}
	for cause, settings := range map[string]Kafka{
		"no brokers are set":       {Brokers: " ,"},
		"not a URL":                {Brokers: "SASL_SSL://u:hush@a:1"},
		`"a:1;b:2" is not`:         {Brokers: "a:1;b:2"},
		`"a:99999" is not`:         {Brokers: "a:99999"},
		"no --sasl-mechanism":      {Brokers: "a", SASL: SASL{Username: user, Password: hush}},
		`not "GSSAPI"`:             {Brokers: "a", SASL: SASL{Mechanism: "GSSAPI"}},
		"SCRAM-SHA-512 needs":      {Brokers: "a", SASL: SASL{Mechanism: "scram_sha_512", Username: user}},
		"an https URL":             {Brokers: "a", SASL: SASL{Mechanism: "oauthbearer", Username: user, Password: hush, TokenURL: "http://idp.example/token"}},
		"is not name=value":        {Brokers: "a", SASL: SASL{Mechanism: "oauthbearer", TokenURL: "https://idp.example", Extensions: "pool"}},
		"from the AWS SDK's chain": {Brokers: "a", SASL: SASL{Mechanism: "AWS_MSK_IAM", AWSRegion: "eu-west-1", Password: hush}},
		"holds no PEM certificate": {Brokers: "a", TLS: TLS{CA: hush}},
		"needs both":               {Brokers: "a", TLS: TLS{Key: hush}},
		"is encrypted":             {Brokers: "a", TLS: TLS{Cert: user, Key: Secret{Value: "-----BEGIN ENCRYPTED PRIVATE KEY-----"}}},
	} {
		_, _, err := settings.Options()
		require.ErrorContains(t, err, cause)
		require.NotContains(t, err.Error(), "hush")
	}
}

func TestOAuthTokensAreSharedUntilTheyExpireOrTheSecretChanges(t *testing.T) {
	var granted atomic.Int64
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, secret, _ := r.BasicAuth()
		lifetime, known := map[string]int{"long": 3600, "short": 1}[secret]
		if !known {
			w.WriteHeader(http.StatusUnauthorized)
			fmt.Fprint(w, `{"error": "invalid_client", "error_description": "hush is wrong"}`)
			return
		}
		fmt.Fprintf(w, `{"access_token": "token-%d", "expires_in": %d}`, granted.Add(1), lifetime)
	}))
	defer provider.Close()
	cache := newTokenCache(provider.URL, nil)

	var tokens []string
	for _, secret := range []string{"long", "long", "short", "short"} {
		token, err := cache.get(t.Context(), "relay", secret)
		require.NoError(t, err)
		tokens = append(tokens, token)
	}
	require.Equal(t, []string{"token-1", "token-1", "token-2", "token-3"}, tokens)

	_, err := cache.get(t.Context(), "relay", "hush")
	require.ErrorContains(t, err, "invalid_client")
	require.NotContains(t, err.Error(), "hush")
}
