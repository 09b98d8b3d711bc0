package daemon_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/outboxrelay/outbox-relay/integration/rig"
)

func TestMSKIAMSignsInWithStaticCredentials(t *testing.T) {
	t.Parallel()
	ca := issue(t, "authority", nil)
	address, signIns := startMockBroker(t, issue(t, "broker", ca))
	rig.StartRelay(t, rig.Env(rig.NewOutbox(t).URL, []string{address},
		"RELAY_SASL_MECHANISM=aws-msk-iam", "RELAY_SASL_AWS_REGION=eu-west-1", "RELAY_TLS_CA="+ca.certPEM,
		"AWS_ACCESS_KEY_ID=AKIDEXAMPLE", "AWS_SECRET_ACCESS_KEY=hush", "AWS_SESSION_TOKEN=", "AWS_PROFILE=",
		"AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE="+os.DevNull, "AWS_SHARED_CREDENTIALS_FILE="+os.DevNull))
	rig.Eventually(t, "a sign-in", func() bool { return len(signIns) > 0 })

	token := regexp.MustCompile("^OAUTHBEARER n,,\x01auth=Bearer (.+)\x01\x01$").FindStringSubmatch(<-signIns)
	require.NotNil(t, token)
	decoded, err := base64.RawURLEncoding.DecodeString(token[1])
	require.NoError(t, err)
	signed, err := url.Parse(string(decoded))
	require.NoError(t, err)
	require.Equal(t, "kafka.eu-west-1.amazonaws.com", signed.Host)
	require.Equal(t, "kafka-cluster:Connect", signed.Query().Get("Action"))
	require.Regexp(t, `^AKIDEXAMPLE/\d{8}/eu-west-1/kafka-cluster/aws4_request$`, signed.Query().Get("X-Amz-Credential"))
	require.Equal(t, signatureV4(signed, "hush"), signed.Query().Get("X-Amz-Signature"))
}

// signatureV4 computes what AWS would expect of a presigned URL.
func signatureV4(signed *url.URL, secret string) string {
	query := signed.Query()
	query.Del("X-Amz-Signature")
	query.Del("User-Agent")
	_, scope, _ := strings.Cut(query.Get("X-Amz-Credential"), "/")
	request := fmt.Appendf(nil, "GET\n/\n%s\nhost:%s\n\nhost\n%x", query.Encode(), signed.Host, sha256.Sum256(nil))
	toSign := fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", query.Get("X-Amz-Date"), scope, sha256.Sum256(request))
	key := []byte("AWS4" + secret)
	for _, part := range append(strings.Split(scope, "/"), toSign) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(part))
		key = mac.Sum(nil)
	}
	return hex.EncodeToString(key)
}

// startMockBroker speaks TLS and Kafka as far as the first SASL message, and passes that on after its mechanism.
func startMockBroker(t *testing.T, identity *certificate) (address string, signIns chan string) {
	pair, err := tls.X509KeyPair([]byte(identity.certPEM), []byte(identity.keyPEM))
	require.NoError(t, err)
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{pair}})
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	signIns = make(chan string, 1)
	go func() {
		for len(signIns) == 0 {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			if signIn := readSignIn(conn); signIn != "" {
				signIns <- signIn
			}
		}
	}()
	return listener.Addr().String(), signIns
}

func readSignIn(conn net.Conn) string {
	defer conn.Close()
	var handshake kmsg.SASLHandshakeRequest
	for {
		var size uint32
		if binary.Read(conn, binary.BigEndian, &size) != nil {
			return ""
		}
		request := make([]byte, size)
		if _, err := io.ReadFull(conn, request); err != nil {
			return ""
		}
		key, version := kmsg.Key(binary.BigEndian.Uint16(request)), int16(binary.BigEndian.Uint16(request[2:]))
		correlation, body := request[4:8:8], request[10+binary.BigEndian.Uint16(request[8:]):]
		var reply kmsg.Response
		switch key {
		case kmsg.ApiVersions:
			reply = &kmsg.ApiVersionsResponse{Version: version, ApiKeys: []kmsg.ApiVersionsResponseApiKey{
				{ApiKey: kmsg.SASLHandshake.Int16(), MaxVersion: 1}, {ApiKey: kmsg.SASLAuthenticate.Int16(), MaxVersion: 1}}}
		case kmsg.SASLHandshake:
			_ = handshake.ReadFrom(body) // the test checks the mechanism
			reply = &kmsg.SASLHandshakeResponse{Version: version}
		case kmsg.SASLAuthenticate:
			authenticate := kmsg.SASLAuthenticateRequest{Version: version}
			_ = authenticate.ReadFrom(body) // and the message
			return handshake.Mechanism + " " + string(authenticate.SASLAuthBytes)
		default:
			return ""
		}
		frame := reply.AppendTo(correlation)
		if _, err := conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...)); err != nil {
			return ""
		}
	}
}
