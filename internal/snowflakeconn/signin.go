package snowflakeconn

import (
	"bytes"
	"cmp"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	sf "github.com/snowflakedb/gosnowflake/v2"
	"github.com/youmark/pkcs8"

	"github.com/scd/scd/internal/quote"
)

// The authenticators that need no person, as Snowflake's own tools name them.
const (
	byKeyPair           = "snowflake_jwt"
	byAccessToken       = "programmatic_access_token"
	byOAuthToken        = "oauth"
	byClientCredentials = "oauth_client_credentials"
	// byPassword is how connections.toml often holds a programmatic access token.
	byPassword = "snowflake"
)

// credentials are a Connection with its secrets.
type credentials struct {
	Connection
	passphrase, token, clientSecret, password string
}

// resolve gathers the credentials. A secret's variable beats its file, which beats connections.toml.
func (c *Connection) resolve() (*credentials, error) {
	cr := &credentials{Connection: *c}
	if err := c.fillFromFile(cr); err != nil {
		return nil, err
	}
	for _, s := range []struct {
		into           *string
		variable, file string
	}{
		{&cr.passphrase, "SCD_SNOWFLAKE_PASSPHRASE", cr.PassphraseFile},
		{&cr.token, "SCD_SNOWFLAKE_TOKEN", cr.TokenFile},
		{&cr.clientSecret, "SCD_SNOWFLAKE_OAUTH_CLIENT_SECRET", cr.OAuthClientSecretFile},
	} {
		secret := os.Getenv(s.variable)
		if secret == "" && s.file != "" {
			text, err := os.ReadFile(s.file)
			if err != nil {
				return nil, err
			}
			secret = strings.TrimRight(strings.TrimPrefix(string(text), "\uFEFF"), "\r\n")
		}
		*s.into = cmp.Or(secret, *s.into)
	}
	return cr, nil
}

// Check refuses settings that can never work. It does not connect.
func (c *Connection) Check() error {
	_, _, err := c.driverConfig()
	return err
}

// driverConfig also returns the secrets that no message may quote.
func (c *Connection) driverConfig() (*sf.Config, []string, error) {
	if c.DSN != "" {
		driver, err := sf.ParseDSN(c.DSN)
		return driver, nil, err
	}
	cr, err := c.resolve()
	if err != nil {
		return nil, nil, err
	}
	driver := &sf.Config{
		Account: cr.Account, User: cr.User, Role: cr.Role, Warehouse: cr.Warehouse, Database: cr.Database, Schema: cr.Schema,
	}
	needed, err := cr.authenticate(driver)
	if err != nil {
		return nil, nil, err
	}
	maps.Copy(needed,
		map[string]string{"account": cr.Account, "warehouse": cr.Warehouse, "database": cr.Database, "schema": cr.Schema})
	maps.DeleteFunc(needed, func(_, value string) bool { return value != "" })
	if len(needed) > 0 {
		return nil, nil, fmt.Errorf("%s must be set", strings.Join(slices.Sorted(maps.Keys(needed)), ", "))
	}
	return driver, []string{cr.passphrase, driver.Token, cr.clientSecret, cr.password}, locate(driver, cr.URL)
}

// authenticate returns the settings that the authenticator needs, by name.
func (cr *credentials) authenticate(driver *sf.Config) (needed map[string]string, err error) {
	authenticator := strings.ToLower(cr.Authenticator)
	switch {
	case authenticator != "":
	case cr.PrivateKeyFile != "":
		authenticator = byKeyPair
	case cr.OAuthClientID != "":
		authenticator = byClientCredentials
	case cr.token != "":
		authenticator = byAccessToken
	case cr.password != "":
		authenticator = byPassword
	default:
		return nil, errors.New("there is no way to sign in: set private_key_file, token_file, oauth_client_id or connection")
	}
	switch token := strings.TrimSpace(cr.token); authenticator {
	case byKeyPair:
		var text []byte
		driver.Authenticator = sf.AuthTypeJwt
		if cr.PrivateKeyFile != "" {
			text, err = os.ReadFile(cr.PrivateKeyFile)
			if err == nil {
				driver.PrivateKey, err = parseKey(text, cr.passphrase)
			}
		}
		return map[string]string{"user": cr.User, "private_key_file": cr.PrivateKeyFile}, err
	case byAccessToken:
		driver.Authenticator, driver.Token = sf.AuthTypePat, token
		return map[string]string{"user": cr.User, "token_file": token}, nil
	case byOAuthToken:
		driver.Authenticator, driver.Token = sf.AuthTypeOAuth, token
		return map[string]string{"token_file": token}, nil
	case byClientCredentials:
		driver.Authenticator, driver.OauthTokenRequestURL, driver.OauthScope = sf.AuthTypeOAuthClientCredentials,
			cr.OAuthTokenURL, cr.OAuthScope
		driver.OauthClientID, driver.OauthClientSecret = cr.OAuthClientID, cr.clientSecret
		return map[string]string{
			"oauth_token_url": cr.OAuthTokenURL, "oauth_client_id": cr.OAuthClientID,
			"oauth_client_secret_file": cr.clientSecret,
		}, nil
	case byPassword:
		driver.Authenticator, driver.Password = sf.AuthTypeSnowflake, cr.password
		return map[string]string{"user": cr.User, "password in connections.toml": cr.password}, nil
	}
	return nil, fmt.Errorf("authenticator %s is not one of %s, %s, %s, %s",
		quote.Text(cr.Authenticator), byKeyPair, byAccessToken, byOAuthToken, byClientCredentials)
}

func locate(driver *sf.Config, address string) error {
	if address == "" {
		return nil
	}
	u, err := url.Parse(address)
	if err != nil || (u.Scheme != "https" && u.Scheme != "http") || u.Hostname() == "" {
		return errors.New("url must be of the form https://HOST or https://HOST:PORT")
	}
	driver.Protocol, driver.Host = u.Scheme, u.Hostname()
	driver.Port, _ = strconv.Atoi(u.Port())
	if driver.Port == 0 && u.Scheme == "http" {
		driver.Port = 80
	}
	return nil
}

func parseKey(text []byte, passphrase string) (*rsa.PrivateKey, error) {
	block, _ := pem.Decode(bytes.TrimPrefix(text, []byte("\uFEFF")))
	if block == nil {
		return nil, errors.New("the private key is not in PEM form")
	}
	switch block.Type {
	case "RSA PRIVATE KEY":
		if key, err := x509.ParsePKCS1PrivateKey(block.Bytes); err == nil {
			return key, nil
		}
	case "PRIVATE KEY":
		if key, err := pkcs8.ParsePKCS8PrivateKeyRSA(block.Bytes); err == nil {
			return key, nil
		}
	case "ENCRYPTED PRIVATE KEY":
		if passphrase == "" {
			return nil, errors.New("the private key is encrypted, and there is no passphrase")
		}
		if key, err := pkcs8.ParsePKCS8PrivateKeyRSA(block.Bytes, []byte(passphrase)); err == nil {
			return key, nil
		}
		return nil, errors.New("the passphrase does not open the private key")
	}
	return nil, errors.New("the private key is not an RSA key in PKCS#8 form")
}
