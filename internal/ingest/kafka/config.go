package kafka

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/ingest/bind"
	"github.com/scd/scd/internal/ingest/source"
	"github.com/scd/scd/internal/quote"
)

// A Config is the kafka section of the config file, which docs/guides/kafka.md describes.
type Config struct {
	Brokers []string `yaml:"brokers"`
	// Group starts the name of each topic's consumer group.
	Group  string  `yaml:"group"`
	TLS    *TLS    `yaml:"tls"`
	SASL   *SASL   `yaml:"sasl"`
	Topics []Topic `yaml:"topics"`

	SchemaRegistry *SchemaRegistry `yaml:"schema_registry"`
}

// TLS encrypts the connections to the brokers or the registry. The zero value trusts the system's authorities.
type TLS struct {
	CAFile     string `yaml:"ca_file"`
	CertFile   string `yaml:"cert_file"`
	KeyFile    string `yaml:"key_file"`
	ServerName string `yaml:"server_name"`
}

// SASL says how to sign in. The password is read at each sign-in, so it can be replaced without a restart.
type SASL struct {
	Mechanism    string `yaml:"mechanism"`
	User         string `yaml:"user"`
	PasswordFile string `yaml:"password_file"`
}

// A Topic feeds one dimension.
type Topic struct {
	Topic      string `yaml:"topic"`
	Dimension  string `yaml:"dimension"`
	Format     string `yaml:"format"`
	DeadLetter string `yaml:"dead_letter"`
	// DeadLetterRetention is a duration such as 30d, or forever.
	DeadLetterRetention string `yaml:"dead_letter_retention"`
	// AcceptGaps has an item PARTITION:OFFSET for each run of lost messages that the topic is to go on without.
	AcceptGaps []string `yaml:"accept_gaps"`
	// DeadLetterSchemas has the ids of the schemas that the topic is not to wait for, or "all".
	DeadLetterSchemas []string `yaml:"dead_letter_schemas"`
	bind.Mapping      `yaml:",inline"`
}

const (
	formatDebezium     = "debezium"
	formatJSON         = "json"
	formatDebeziumAvro = "debezium-avro"
	formatAvro         = "avro"
)

var decoders = map[string]func(*bind.Binder, *source.State) source.Decoder{
	formatDebezium: source.NewDebeziumDecoder, formatJSON: source.NewJSONDecoder,
	formatDebeziumAvro: source.NewDebeziumDecoder, formatAvro: source.NewJSONDecoder,
}

func (t *Topic) isAvro() bool { return t.Format == formatAvro || t.Format == formatDebeziumAvro }

func (t *Topic) hasEvents() bool { return t.Format == formatDebezium || t.Format == formatDebeziumAvro }

// Paths returns the settings that name files.
func (c *Config) Paths() (paths []*string) {
	paths = c.TLS.paths()
	if r := c.SchemaRegistry; r != nil {
		paths = append(append(paths, &r.PasswordFile), r.TLS.paths()...)
	}
	if c.SASL != nil {
		paths = append(paths, &c.SASL.PasswordFile)
	}
	return paths
}

func (t *TLS) paths() []*string {
	if t == nil {
		return nil
	}
	return []*string{&t.CAFile, &t.CertFile, &t.KeyFile}
}

var (
	schemaForm = regexp.MustCompile(`^(?:all|[1-9]\d*|[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12})$`)
	topicName  = regexp.MustCompile(`^[\w.-]{1,249}$`)
	gapForm    = regexp.MustCompile(`^\d+:\d+$`)
)

func (t *Topic) check() (*bind.Settings, error) {
	t.DeadLetter = cmp.Or(t.DeadLetter, t.Topic+".scd-dead-letters")
	for _, name := range []string{t.Topic, t.DeadLetter} {
		if !topicName.MatchString(name) {
			return nil, fmt.Errorf("%s is not a topic's name", quote.Text(name))
		}
	}
	for _, gap := range t.AcceptGaps {
		if !gapForm.MatchString(gap) {
			return nil, fmt.Errorf("accept_gaps: %s is not PARTITION:OFFSET, as the topic's status gives it", quote.Text(gap))
		}
	}
	for _, id := range t.DeadLetterSchemas {
		if !schemaForm.MatchString(id) {
			return nil, fmt.Errorf("dead_letter_schemas: %s is not a schema's id, or all", quote.Text(id))
		}
	}
	if _, err := t.retention(); err != nil {
		return nil, err
	}
	switch err := schema.CheckName(t.Dimension); {
	case err != nil:
		return nil, fmt.Errorf("dimension: %w", err)
	case decoders[t.Format] == nil:
		return nil, fmt.Errorf("format: %s is not one of json, avro, debezium, debezium-avro", quote.Text(t.Format))
	case t.hasEvents() && t.TimeColumn+t.UntilColumn+t.SequenceColumn+t.DeleteColumn != "":
		return nil,
			errors.New("debezium's events have their own times, sequences and deletes: leave out the columns for those")
	case !t.isAvro() && len(t.DeadLetterSchemas) > 0:
		return nil, errors.New("dead_letter_schemas is only for the formats avro and debezium-avro")
	case t.DeadLetter == t.Topic:
		return nil, errors.New("dead_letter must be another topic")
	}
	return bind.NewSettings(t.Mapping, bind.Key)
}

// connection returns the options that every client has.
func (c *Config) connection() ([]kgo.Opt, error) {
	if len(c.Brokers) == 0 || len(c.Topics) == 0 {
		return nil, errors.New("brokers and topics must be set")
	}
	options := []kgo.Opt{kgo.SeedBrokers(c.Brokers...), kgo.ClientID("scd"), kgo.DisableClientMetrics()}
	if c.TLS != nil {
		config, err := c.TLS.config()
		if err != nil {
			return nil, fmt.Errorf("tls: %w", err)
		}
		options = append(options, kgo.DialTLSConfig(config))
	}
	if c.SASL != nil {
		mechanism, err := c.SASL.mechanism()
		if err != nil {
			return nil, fmt.Errorf("sasl: %w", err)
		}
		options = append(options, kgo.SASL(mechanism))
	}
	return options, kgo.ValidateOpts(options...)
}

func (t *TLS) config() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: t.ServerName}
	if t.CAFile != "" {
		text, err := os.ReadFile(t.CAFile)
		config.RootCAs = x509.NewCertPool()
		if err != nil {
			return nil, err
		} else if !config.RootCAs.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("%s holds no certificate in PEM", t.CAFile)
		}
	}
	if t.CertFile == "" && t.KeyFile == "" {
		return config, nil
	}
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		pair, err := tls.LoadX509KeyPair(t.CertFile, t.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("cert_file and key_file: %w", err)
		}
		return &pair, nil
	}
	_, err := config.GetClientCertificate(nil)
	return config, err
}

func readPassword(path string) (string, error) {
	text, err := os.ReadFile(path)
	return strings.TrimRight(string(text), "\r\n"), err
}

func (s *SASL) mechanism() (sasl.Mechanism, error) {
	if s.User == "" || s.PasswordFile == "" {
		return nil, errors.New("user and password_file must be set")
	} else if _, err := readPassword(s.PasswordFile); err != nil {
		return nil, err
	}
	forScram := func(context.Context) (scram.Auth, error) {
		password, err := readPassword(s.PasswordFile)
		return scram.Auth{User: s.User, Pass: password}, err
	}
	switch strings.ToLower(s.Mechanism) {
	case "plain":
		return plain.Plain(func(context.Context) (plain.Auth, error) {
			password, err := readPassword(s.PasswordFile)
			return plain.Auth{User: s.User, Pass: password}, err
		}), nil
	case "scram-sha-256":
		return scram.Sha256(forScram), nil
	case "scram-sha-512":
		return scram.Sha512(forScram), nil
	}
	return nil, fmt.Errorf("mechanism: %s is not one of plain, scram-sha-256, scram-sha-512", quote.Text(s.Mechanism))
}
