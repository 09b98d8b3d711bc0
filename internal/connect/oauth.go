package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"strings"

	"github.com/aws/aws-msk-iam-sasl-signer-go/signer"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
)

// A tokenCache shares one token among all connections, since identity
// providers limit how often they grant one.
type tokenCache struct {
	endpoint clientcredentials.Config
	turn     chan struct{} // a lock that a context can give up on
	token    *oauth2.Token
}

func newTokenCache(tokenURL string, scopes []string) *tokenCache {
	return &tokenCache{endpoint: clientcredentials.Config{TokenURL: tokenURL, Scopes: scopes}, turn: make(chan struct{}, 1)}
}

// oauthBearer signs in with tokens of the client credentials grant.
func (s SASL) oauthBearer() (sasl.Mechanism, error) {
	if endpoint, err := url.Parse(s.TokenURL); err != nil || !keepsSecrets(endpoint) {
		return nil, errors.New("OAUTHBEARER needs --sasl-oauth-token-url: an https URL, or an http one on loopback")
	}
	extensions := map[string]string{}
	for _, extension := range splitList(s.Extensions) {
		name, value, _ := strings.Cut(extension, "=")
		if name == "" || value == "" {
			return nil, fmt.Errorf("--sasl-oauth-extensions: %q is not name=value", extension)
		}
		extensions[name] = value
	}
	cache := newTokenCache(s.TokenURL, splitList(s.Scopes))
	return oauth.Oauth(func(ctx context.Context) (oauth.Auth, error) {
		id, secret, err := s.credentials()
		if err != nil {
			return oauth.Auth{}, err
		}
		token, err := cache.get(ctx, id, secret)
		return oauth.Auth{Token: token, Extensions: extensions}, err
	}), nil
}

func keepsSecrets(endpoint *url.URL) bool {
	ip, _ := netip.ParseAddr(endpoint.Hostname())
	local := ip.IsLoopback() || endpoint.Hostname() == "localhost"
	return endpoint.Scheme == "https" && endpoint.Host != "" || endpoint.Scheme == "http" && local
}

func (c *tokenCache) get(ctx context.Context, id, secret string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return "", fmt.Errorf("get an OAuth token: %w", ctx.Err())
	}
	// A token that states no expiry may still have one, so it is used once.
	if c.token.Valid() && !c.token.Expiry.IsZero() && c.endpoint.ClientID == id && c.endpoint.ClientSecret == secret {
		return c.token.AccessToken, nil
	}
	c.endpoint.ClientID, c.endpoint.ClientSecret = id, secret
	var err error
	c.token, err = c.endpoint.Token(ctx)
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		// The rest of the reply may repeat the secret.
		return "", fmt.Errorf("the OAuth token URL answered %s %q; check the client id, secret and scopes",
			refusal.Response.Status, refusal.ErrorCode)
	}
	if err != nil {
		return "", fmt.Errorf("get an OAuth token: %w", err)
	}
	return c.token.AccessToken, nil
}

// mskIAM signs in with the AWS SDK's default chain of credentials, loaded afresh for each connection.
func (s SASL) mskIAM() (sasl.Mechanism, error) {
	region := strings.ToLower(strings.TrimSpace(cmp.Or(s.AWSRegion, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"))))
	switch {
	case region == "":
		return nil, errors.New("AWS-MSK-IAM needs --sasl-aws-region or AWS_REGION")
	case s.Username.given() || s.Password.given():
		return nil, fmt.Errorf("AWS-MSK-IAM takes its credentials from the AWS SDK's chain, not from %s and %s",
			s.Username.Setting, s.Password.Setting)
	}
	return oauth.Oauth(func(ctx context.Context) (oauth.Auth, error) {
		ctx, cancel := context.WithTimeout(ctx, connectTimeout)
		defer cancel()
		token, _, err := signer.GenerateAuthToken(ctx, region)
		if err != nil {
			return oauth.Auth{}, fmt.Errorf("sign an MSK token: %w", err)
		}
		return oauth.Auth{Token: token}, nil
	}), nil
}
