//go:build cgo

package snowflaketest

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/golang-jwt/jwt/v5"
)

// Key is the user's private key.
var Key = sync.OnceValue(func() *rsa.PrivateKey {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		panic(err)
	}
	return key
})

// KeyPEM returns Key in unencrypted PKCS#8 form.
func KeyPEM() []byte {
	der, _ := x509.MarshalPKCS8PrivateKey(Key())
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
}

// The user's other secrets. OAuthToken is also what the path /oauth/token gives for the client's credentials.
const (
	AccessToken  = "pat-Zq7Lm2Xv9Kd4"
	OAuthToken   = "oauth-Hn5Rt8Wc3Yb6"
	ClientID     = "scd-client"
	ClientSecret = "client-Fj6Ps1Ue0Ga8"
)

func serveToken(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	id, secret, _ := r.BasicAuth()
	if id != ClientID || secret != ClientSecret || r.PostFormValue("grant_type") != "client_credentials" {
		w.WriteHeader(http.StatusUnauthorized)
		_ = json.NewEncoder(w).Encode(map[string]string{
			"error": "invalid_client", "error_description": "got " + cmp.Or(secret, r.PostFormValue("client_secret")),
		})
		return
	}
	_ = json.NewEncoder(w).Encode(map[string]string{"access_token": OAuthToken, "token_type": "Bearer"})
}

var sessionParameters = []string{
	"CLIENT_VALIDATE_DEFAULT_PARAMETERS", "CLIENT_TELEMETRY_ENABLED",
	"ABORT_DETACHED_QUERY", "AUTOCOMMIT", "ERROR_ON_NONDETERMINISTIC_MERGE",
	"QUOTED_IDENTIFIERS_IGNORE_CASE", "TIMEZONE", "QUERY_TAG", "STATEMENT_TIMEOUT_IN_SECONDS", "LOCK_TIMEOUT",
	"CLIENT_RESULT_CHUNK_SIZE", "CLIENT_PREFETCH_THREADS", "TIMESTAMP_INPUT_FORMAT", "DATE_INPUT_FORMAT",
}

type loginData struct {
	Authenticator string         `json:"AUTHENTICATOR"`
	Token         string         `json:"TOKEN"`
	Password      string         `json:"PASSWORD"`
	Parameters    map[string]any `json:"SESSION_PARAMETERS"`
}

// authenticate quotes a wrong secret, as the worst of servers would.
func (d *loginData) authenticate() error {
	switch d.Authenticator {
	case "SNOWFLAKE_JWT":
		public, _ := x509.MarshalPKIXPublicKey(&Key().PublicKey)
		fingerprint, subject := sha256.Sum256(public), strings.ToUpper(Account)+"."+User
		_, err := jwt.Parse(d.Token, func(*jwt.Token) (any, error) { return &Key().PublicKey, nil },
			jwt.WithValidMethods([]string{"RS256"}), jwt.WithExpirationRequired(), jwt.WithSubject(subject),
			jwt.WithIssuer(subject+".SHA256:"+base64.StdEncoding.EncodeToString(fingerprint[:])))
		if err != nil {
			return errors.New("JWT token is invalid")
		}
		return nil
	case "PROGRAMMATIC_ACCESS_TOKEN":
		if d.Token == AccessToken {
			return nil
		}
	case "OAUTH", "":
		if d.Token == OAuthToken || d.Password == AccessToken {
			return nil
		}
	}
	return fmt.Errorf("the credential %s%s is invalid", d.Token, d.Password)
}

// SignIn stands for a sign-in among the statements whose fate a test decides.
const SignIn = "SIGN IN"

func (s *Server) login(r *http.Request) reply {
	var request struct {
		Data loginData `json:"data"`
	}
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		return failure("390400", err)
	}
	if fault := s.decide(r, SignIn); fault == Throttle {
		return throttled
	} else if fault != NoFault && fault != Skip && fault != Short {
		return failure("390100", errors.New("injected fault"))
	}
	if err := request.Data.authenticate(); err != nil {
		return failure("390144", err)
	}
	if tag, _ := request.Data.Parameters["QUERY_TAG"].(string); tag == "" {
		return failure("390400", errors.New("the stand-in wants every statement tagged"))
	}
	for name := range request.Data.Parameters {
		if !slices.Contains(sessionParameters, name) {
			return failure("390400", fmt.Errorf("unknown session parameter %s", name))
		}
	}
	for name, want := range map[string]string{"warehouse": Warehouse, "databaseName": Database, "schemaName": Schema} {
		if got := r.URL.Query().Get(name); !strings.EqualFold(got, want) {
			return failure("390201", fmt.Errorf("%s %s does not exist or is not authorized", name, got))
		}
	}
	conn, err := s.DB.Conn(context.WithoutCancel(r.Context()))
	if err != nil {
		return failure("390400", err)
	}
	token := rand.Text()
	s.sessions[token] = &session{server: s, conn: conn, stages: map[string]string{}, loaded: map[string]bool{}}
	s.sessions[token].isTyped = request.Data.Parameters["CLIENT_RESULT_CHUNK_SIZE"] != nil
	return reply{
		Success: true, Data: map[string]any{"token": token, "masterToken": rand.Text(), "sessionId": len(s.replies) + 1},
	}
}
