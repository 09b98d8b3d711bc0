package daemon_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/integration/servers"
)

// A secured broker has a listener MUTUAL that needs a client certificate, one
// named SASL, and an authorizer that allows nothing by default.
type secured struct {
	*servers.Kafka
	ca     *certificate
	caFile string
}

func startSecured(t *testing.T) secured {
	ca := issue(t, "authority", nil)
	broker, caFile := issue(t, "broker", ca), writeFile(t, "ca.pem", ca.certPEM)
	const listener, security = "listener.name.sasl.", "org.apache.kafka.common.security."
	return secured{rig.StartKafka(t, servers.KafkaOptions{
		Listeners: map[string]string{"MUTUAL": "SSL", "SASL": "SASL_SSL"},
		Properties: map[string]string{
			"authorizer.class.name":                "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
			"super.users":                          "User:ANONYMOUS",
			"ssl.keystore.type":                    "PEM",
			"ssl.keystore.location":                writeFile(t, "broker.pem", broker.keyPEM+broker.certPEM),
			"ssl.truststore.type":                  "PEM",
			"ssl.truststore.location":              caFile,
			"listener.name.mutual.ssl.client.auth": "required",

			listener + "sasl.enabled.mechanisms":        "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
			listener + "plain.sasl.jaas.config":         security + `plain.PlainLoginModule required user_plain="hush";`,
			listener + "scram-sha-256.sasl.jaas.config": security + "scram.ScramLoginModule required;",
			listener + "scram-sha-512.sasl.jaas.config": security + "scram.ScramLoginModule required;",
			listener + "oauthbearer.sasl.jaas.config":   security + `oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";`,
		},
	}), ca, caFile}
}

// A tenant is an outbox whose principal has the least ACLs of docs/configuration.md.
type tenant struct {
	t                *testing.T
	broker           secured
	k                *rig.Kafka
	db               *rig.Database
	principal, topic string
}

func (s secured) newTenant(t *testing.T, principal string) tenant {
	t.Parallel()
	k := rig.KafkaAt(t, s.Seeds())
	n := tenant{t, s, k, rig.NewOutbox(t), principal, k.Topic(1)}
	n.allow(kadm.NewACLs().TransactionalIDs(n.checkpointTopic()+".").ResourcePatternType(kadm.ACLPatternPrefixed), kadm.OpWrite, kadm.OpDescribe)
	n.allowTopic(n.checkpointTopic(), kadm.OpRead, kadm.OpWrite, kadm.OpDescribe)
	n.allowTopic(n.topic, kadm.OpWrite)
	return n
}

func (n tenant) checkpointTopic() string { return "outbox-relay." + n.db.Name }

func (n tenant) allowTopic(topic string, operations ...kadm.ACLOperation) {
	n.allow(kadm.NewACLs().Topics(topic).ResourcePatternType(kadm.ACLPatternLiteral), operations...)
}

func (n tenant) allow(acls *kadm.ACLBuilder, operations ...kadm.ACLOperation) {
	acls.Allow("User:" + n.principal).AllowHosts("*").Operations(operations...)
	created, err := n.k.Admin.CreateACLs(n.t.Context(), acls)
	require.NoError(n.t, err)
	for _, acl := range created {
		require.NoError(n.t, acl.Err)
	}
	rig.Eventually(n.t, "the broker to apply the ACLs", func() bool {
		found, err := n.k.Admin.DescribeACLs(n.t.Context(), acls)
		require.NoError(n.t, err)
		applied := 0
		for _, result := range found {
			applied += len(result.Described)
		}
		return applied == len(operations)
	})
}

func (n tenant) setPassword(mechanism kadm.ScramMechanism, password string) {
	altered, err := n.k.Admin.AlterUserSCRAMs(n.t.Context(), nil,
		[]kadm.UpsertSCRAM{{User: n.principal, Mechanism: mechanism, Iterations: 4096, Password: password}})
	require.NoError(n.t, err)
	require.NoError(n.t, altered.Error())

	auth, trusted := scram.Auth{User: n.principal, Pass: password}, x509.NewCertPool()
	trusted.AddCert(n.broker.ca.parsed)
	signIn := map[kadm.ScramMechanism]sasl.Mechanism{kadm.ScramSha256: auth.AsSha256Mechanism(), kadm.ScramSha512: auth.AsSha512Mechanism()}
	client := rig.KafkaAt(n.t, n.broker.ListenerSeeds("SASL"), kgo.SASL(signIn[mechanism]), kgo.DialTLSConfig(&tls.Config{RootCAs: trusted})).Client()
	rig.Eventually(n.t, "the broker to take the password", func() bool { return client.Ping(n.t.Context()) == nil })
}

// start lets the relay create its checkpoint topic.
func (n tenant) start(listener string, settings ...string) process {
	n.allowTopic(n.checkpointTopic(), kadm.OpCreate)
	return startDaemon(n.t, rig.Env(n.db.URL, n.broker.ListenerSeeds(listener), settings...))
}

func (n tenant) sasl(mechanism string, settings ...string) []string {
	return append(settings, "RELAY_TLS_CA_FILE="+n.broker.caFile, "RELAY_SASL_MECHANISM="+mechanism, "RELAY_SASL_USERNAME="+n.principal)
}

func (n tenant) requireRelayed(d process) {
	enqueue(n.db, n.topic, "secured")
	require.Equal(n.t, []string{"secured"}, rig.Values(n.k.Collect(n.topic).Wait(1)))
	_, metrics := d.get("/metrics")
	_, status := d.get("/status.json")
	require.NotContains(n.t, d.Log()+metrics+status, "hush")
}

func TestSecuredKafka(t *testing.T) {
	t.Parallel()
	s := startSecured(t)

	t.Run("a client certificate, renewed while the relay runs", func(t *testing.T) {
		n := s.newTenant(t, "CN=mutual")
		stranger, client := issue(t, "mutual", issue(t, "another authority", nil)), issue(t, "mutual", s.ca)
		both := writeFile(t, "client.pem", stranger.keyPEM+stranger.certPEM)
		d := n.start("MUTUAL", "RELAY_TLS_CA="+s.ca.certPEM, "RELAY_TLS_CERT_FILE="+both, "RELAY_TLS_KEY_FILE="+both)
		d.WaitLog("cannot publish")
		rewrite(t, both, client.keyPEM+client.certPEM)
		n.requireRelayed(d)
	})

	t.Run("the broker is verified unless told otherwise", func(t *testing.T) {
		n := s.newTenant(t, "CN=careful")
		client := issue(t, "careful", s.ca)
		env := rig.Env(n.db.URL, s.ListenerSeeds("MUTUAL"), "RELAY_TLS_CERT="+client.certPEM, "RELAY_TLS_KEY="+client.keyPEM)
		for cause, args := range map[string][]string{
			"x509: ":                          nil,
			"wanted to match another.example": {"--tls-ca-file", s.caFile, "--tls-server-name", "another.example"},
		} {
			r := rig.StartRelay(t, env, args...)
			r.WaitLog(cause)
			r.Stop()
		}
		n.requireRelayed(n.start("MUTUAL", append(env, "RELAY_TLS_SKIP_VERIFY=true")...))
	})

	t.Run("PLAIN", func(t *testing.T) {
		n := s.newTenant(t, "plain")
		n.requireRelayed(n.start("SASL", n.sasl("plain", "RELAY_SASL_PASSWORD=hush")...))
	})

	t.Run("SCRAM-SHA-256, with a password that is rotated", func(t *testing.T) {
		n := s.newTenant(t, "rotating")
		n.setPassword(kadm.ScramSha256, "old hush")
		password := writeFile(t, "password", "old hush\n")
		d := n.start("SASL", n.sasl("SCRAM-SHA-256", "RELAY_SASL_PASSWORD_FILE="+password)...)
		d.WaitLog("leading")

		// Kafka keeps signed-in connections, so fence the relay to have it make new ones.
		n.setPassword(kadm.ScramSha256, "new hush")
		id := n.checkpointTopic() + "." + rig.Value[string](n.db, "SELECT identity::text FROM outbox.state")
		_, _, err := n.k.Client(kgo.TransactionalID(id)).ProducerID(t.Context())
		require.NoError(t, err)
		enqueue(n.db, n.topic, "rotated")
		d.waitFault("SASL_AUTHENTICATION_FAILED")
		require.Positive(t, d.metric("fencings_total")[n.db.Name])

		rewrite(t, password, "new hush\n")
		require.Equal(t, []string{"rotated"}, rig.Values(n.k.Collect(n.topic).Wait(1)))
		require.NotContains(t, d.Log(), "hush")
	})

	t.Run("SCRAM-SHA-512, without Create, and a topic that lacks Write", func(t *testing.T) {
		n := s.newTenant(t, "least")
		n.setPassword(kadm.ScramSha512, "hush")
		n.k.CreateTopic(n.checkpointTopic(), 1, "cleanup.policy=compact", "segment.bytes=16777216")
		forbidden := n.k.Topic(1)
		enqueue(n.db, forbidden, "forbidden")
		d := startDaemon(t, rig.Env(n.db.URL, s.ListenerSeeds("SASL"), n.sasl("SCRAM-SHA-512", "RELAY_SASL_PASSWORD=hush")...))
		n.requireRelayed(d)
		d.waitMetric("parked_events", n.db.Name, 1)
		require.Contains(t, rig.Value[string](n.db, "SELECT reason FROM outbox.parked"), "not authorised")

		n.allowTopic(forbidden, kadm.OpWrite)
		d.waitMetric("parked_events", n.db.Name, 0)
		require.Equal(t, []string{"forbidden"}, rig.Values(n.k.Collect(forbidden).Drain()))
	})

	t.Run("OAUTHBEARER", func(t *testing.T) {
		n := s.newTenant(t, "oauth")
		provider := httptest.NewServer(http.HandlerFunc(grantUnsignedToken))
		defer provider.Close()
		n.requireRelayed(n.start("SASL", n.sasl("OAUTHBEARER", "RELAY_SASL_PASSWORD=hush",
			"RELAY_SASL_OAUTH_TOKEN_URL="+provider.URL, "RELAY_SASL_OAUTH_SCOPES=kafka, write", "RELAY_SASL_OAUTH_EXTENSIONS=pool=p1")...))
	})
}

// grantUnsignedToken is an identity provider for the validator that Kafka ships for development.
func grantUnsignedToken(w http.ResponseWriter, r *http.Request) {
	id, secret, _ := r.BasicAuth()
	if secret != "hush" || r.FormValue("grant_type") != "client_credentials" || r.FormValue("scope") != "kafka write" {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	encode, now := base64.RawURLEncoding.EncodeToString, time.Now().Unix()
	claims := fmt.Appendf(nil, `{"sub": %q, "iat": %d, "exp": %d}`, id, now-1, now+3600)
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{"access_token": "%s.%s.", "expires_in": 3600}`, encode([]byte(`{"alg": "none"}`)), encode(claims))
}
