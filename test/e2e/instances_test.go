package e2e

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// instance is a row of 'get instances -o json', as a script would read it.
type instance struct {
	Name, State, Status, ID, Root, Problem string
	APIServer, Etcd, EtcdPeer              string
	Leads                                  []string
}

func (m *machine) instances() (all []instance) {
	m.t.Helper()
	must(0, json.Unmarshal([]byte(m.start("get", "instances", "-o", "json").succeeds()), &all))(m.t)
	return all
}

func (m *machine) instance(name string) instance {
	m.t.Helper()
	all := m.instances()
	return all[slices.IndexFunc(all, func(i instance) bool { return i.Name == name })]
}

// wantInstances compares the names, each with its state and its status unless those are running and UpToDate.
func (m *machine) wantInstances(want string) {
	m.t.Helper()
	var got []string
	for _, i := range m.instances() {
		got = append(got, strings.NewReplacer(":running", "", ":UpToDate", "").Replace(i.Name+":"+i.State+":"+i.Status))
	}
	if strings.Join(got, " ") != want {
		m.t.Fatalf("the instances are %v, want %s", got, want)
	}
}

func (m *machine) read(path ...string) string {
	m.t.Helper()
	return string(must(os.ReadFile(filepath.Join(path...)))(m.t))
}

// through is an administrator's client of one API server.
func (m *machine) through(server instance) kubernetes.Interface {
	config := m.restConfig()
	config.Host = server.APIServer
	return must(kubernetes.NewForConfig(config))(m.t)
}

const secretText = "the-text-of-the-secret"

func newSecret() *v1.Secret {
	return &v1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "kept"}, StringData: map[string]string{"text": secretText}}
}

// checkSecret reads the Secret through each running API server, and returns the name of its key as etcd has it.
func (m *machine) checkSecret() (keyName string) {
	t := m.t
	t.Helper()
	for _, server := range m.instances() {
		if server.APIServer == "" {
			continue
		}
		secret := must(m.through(server).CoreV1().Secrets(metav1.NamespaceDefault).Get(t.Context(), "kept", metav1.GetOptions{}))(t)
		etcd := must(clientv3.New(clientv3.Config{Endpoints: []string{server.Etcd}, TLS: m.etcdTLS("etcd-ca", "etcd-client"), Logger: zap.NewNop()}))(t)
		stored := must(etcd.Get(t.Context(), "/registry/secrets/default/kept"))(t).Kvs[0].Value
		must(0, etcd.Close())(t)
		rest, encrypted := bytes.CutPrefix(stored, []byte("k8s:enc:secretbox:v1:"))
		if string(secret.Data["text"]) != secretText || !encrypted || bytes.Contains(stored, []byte(secretText)) {
			t.Fatalf("%s gives %q, and stores %q", server.Name, secret.Data, stored)
		}
		keyName, _, _ = strings.Cut(string(rest), ":")
	}
	if keyName == "" {
		t.Fatal("no API server is running")
	}
	return keyName
}

// etcdTLS trusts one of the cluster's authorities, and presents one of its certificates, or none.
func (m *machine) etcdTLS(authority, certificate string) *tls.Config {
	pki := filepath.Join(m.dir, "control-plane", "pki")
	info := transport.TLSInfo{TrustedCAFile: filepath.Join(pki, authority+".crt")}
	if certificate != "" {
		info.CertFile, info.KeyFile = filepath.Join(pki, certificate+".crt"), filepath.Join(pki, certificate+".key")
	}
	return must(info.ClientConfig())(m.t)
}

// checkEtcdAdmitsOnlyItsOwn tries a member's two ports with no certificate, and with each port's.
func (m *machine) checkEtcdAdmitsOnlyItsOwn(member instance) {
	for _, port := range []struct{ url, authority, admitted string }{
		{member.Etcd, "etcd-ca", "etcd-client"}, {member.EtcdPeer, "etcd-peer-ca", "etcd-peer"},
	} {
		for _, certificate := range []string{"", "etcd-client", "etcd-peer"} {
			client := &http.Client{Transport: &http.Transport{TLSClientConfig: m.etcdTLS(port.authority, certificate), DisableKeepAlives: true}}
			response, err := client.Get(port.url + "/version")
			if err == nil {
				response.Body.Close()
			}
			if (err == nil) != (certificate == port.admitted) {
				m.t.Errorf("%s with the certificate %q gave %v", port.url, certificate, err)
			}
		}
	}
}

// checkOnlyIn searches the state folder for a secret, which may be in one private file and, as stored Secrets are, nowhere else.
func (m *machine) checkOnlyIn(secret, name string) {
	t := m.t
	t.Helper()
	var found []string
	state := os.DirFS(m.dir)
	must(0, fs.WalkDir(state, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return nil //nolint:nilerr // Files come and go in a running cluster.
		}
		if content, _ := fs.ReadFile(state, path); bytes.Contains(content, []byte(secret)) {
			found = append(found, path+" "+must(entry.Info())(t).Mode().String())
		}
		return nil
	}))(t)
	if !slices.Equal(found, []string{name + " -rw-------"}) || strings.Contains(m.start("get", "-o", "yaml").succeeds(), secret) {
		t.Errorf("a secret of %s is printed, or is in %q", name, found)
	}
}
