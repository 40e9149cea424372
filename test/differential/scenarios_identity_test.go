package differential

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/tropopause/tropopause/internal/csr"
	"github.com/tropopause/tropopause/internal/looptest"
)

const (
	signingRequest = "CertificateSigningRequest/"
	clientUsages   = `spec: {usages: [digital signature, client auth]}`
)

func identityScenarios() []scenario {
	return slices.Concat(certificateScenarios(), bootstrapScenarios(), tokenScenarios(), roleScenarios())
}

func (r *run) ask(name, signer string, asked x509.CertificateRequest, layers ...string) {
	r.t.Helper()
	key := looptest.Must(keyutil.ParsePrivateKeyPEM(looptest.Must(keyutil.MakeEllipticPrivateKeyPEM())(r.t)))(r.t)
	encoded := base64.StdEncoding.EncodeToString(looptest.Must(cert.MakeCSRFromTemplate(key, &asked))(r.t))
	r.create(signingRequest+name, append([]string{fmt.Sprintf(`spec: {signerName: %s, request: %q}`, signer, encoded), clientUsages}, layers...)...)
}

func (r *run) judge(name, verdict string, ago time.Duration) {
	r.t.Helper()
	r.patch(signingRequest+name, fmt.Sprintf(`status: {conditions: [{type: %s, status: "True", lastUpdateTime: %q}]}`,
		verdict, time.Now().Add(-ago).Format(time.RFC3339)), "approval")
}

func unsigned(count int) expectation {
	return are(count, signingRequest+"*", `status: {certificate: null}`)
}

func certificateScenarios() []scenario {
	type asked = x509.CertificateRequest
	node := pkix.Name{CommonName: "system:node:a", Organization: []string{"system:nodes"}}
	signing := []string{"certificatesigningrequest-approving-controller", "certificatesigningrequest-signing-controller"}
	return []scenario{
		{name: "certificates", loops: signing, script: func(r *run) {
			r.ask("@pending", csr.KubeletClient, asked{Subject: node, DNSNames: []string{"a"}})
			r.ask("@denied", csr.APIServerClient, asked{Subject: node})
			r.judge("@denied", "Denied", 0)
			r.ask("@kubelet", csr.KubeletClient, asked{Subject: node})
			r.ask("@brief", csr.KubeletClient, asked{Subject: node}, `spec: {expirationSeconds: 600, usages: [client auth, key encipherment, digital signature]}`)
			r.ask("@serving", csr.KubeletServing, asked{Subject: node, DNSNames: []string{"a"}, IPAddresses: []net.IP{net.IPv6loopback}},
				`spec: {expirationSeconds: 86400, usages: [digital signature, server auth]}`)
			r.ask("@person", csr.APIServerClient, asked{
				Subject: pkix.Name{
					CommonName: "jane", Organization: []string{"dev", "ops"}, Country: []string{"NZ"},
					ExtraNames: []pkix.AttributeTypeAndValue{{Type: asn1.ObjectIdentifier{1, 2, 3}, Value: "extra"}},
				},
				EmailAddresses:  []string{"jane@example.com"},
				ExtraExtensions: []pkix.Extension{{Id: asn1.ObjectIdentifier{1, 2, 3}, Value: []byte{5, 0}}},
			}, `spec: {expirationSeconds: 2000000000, usages: [client auth]}`)
			r.ask("@refused", csr.APIServerClient, asked{Subject: node}, `spec: {usages: [client auth, server auth]}`)
			for _, name := range []string{"@serving", "@person", "@refused"} {
				r.judge(name, "Approved", 0)
			}
			r.expect(unsigned(3), are(2, signingRequest+"*", `status: {conditions: [{reason: AutoApproved}]}`),
				has(signingRequest+"@refused", `status: {conditions: [{reason: SignerValidationFailure}]}`))
		}, afterTakeover: func(r *run) {
			r.ask("@renewal", csr.KubeletClient, asked{Subject: node})
			r.expect(unsigned(3), are(3, signingRequest+"*", `status: {conditions: [{reason: AutoApproved}]}`))
		}},
		// Stock's first pass comes before its cache has loaded, and the next an hour later.
		// So the scenario deletes for it, and shows only that ours keeps the rest.
		{name: "certificates-old", loops: []string{"certificatesigningrequest-cleaner-controller"}, script: func(r *run) {
			for _, name := range []string{"@pending", "@unsigned", "@recent", "@old"} {
				r.ask(name, "example.com/signer", asked{Subject: node})
			}
			r.judge("@unsigned", "Approved", 48*time.Hour)
			r.judge("@recent", "Denied", time.Minute)
			r.judge("@old", "Denied", 2*time.Hour)
			for _, c := range r.clusters {
				if c.ours == nil {
					if err := c.Client.CertificatesV1().CertificateSigningRequests().Delete(r.t.Context(), r.expand(c, "@old"), metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
						looptest.Must(0, err)(r.t)
					}
				}
			}
			r.expect(gone(signingRequest+"@old"), unsigned(3))
		}},
	}
}

func bootstrapScenarios() []scenario {
	const info = "ConfigMap/cluster-info"
	token := func(r *run, id, data string) {
		r.create("Secret/bootstrap-token-"+id, `metadata: {namespace: kube-system}, type: bootstrap.kubernetes.io/token,
			stringData: {token-id: `+id+`, token-secret: 0123456789abcdef, usage-bootstrap-signing: "true"}`, `stringData: {`+data+`}`)
	}
	signedBy := func(id string) expectation { return are(0, info, `data: {jws-kubeconfig-`+id+`: null}`) }
	return []scenario{{name: bootstrapScenario, loops: []string{"bootstrap-signer-controller", "token-cleaner-controller"}, script: func(r *run) {
		token(r, "silent", `usage-bootstrap-signing: "false"`)
		token(r, "astray", `token-id: abcdef`)
		token(r, "lapsed", `expiration: "2020-01-01T00:00:00Z"`)
		token(r, "always", ``)
		token(r, "future", `expiration: "2200-01-01T00:00:00Z"`)
		r.create(info, `metadata: {namespace: kube-public}, data: {kubeconfig: first, note: kept, jws-kubeconfig-former: stale}`)
		r.expect(signedBy("always"), signedBy("future"), has(info, `data: {jws-kubeconfig-former: null}`), gone("Secret/*lapsed"))
	}, afterTakeover: func(r *run) {
		r.patch(info, `data: {kubeconfig: second, jws-kubeconfig-always: null}`)
		r.patch("Secret/*future", `stringData: {expiration: "2020-01-01T00:00:00Z"}`)
		r.expect(signedBy("always"), has(info, `data: {jws-kubeconfig-future: null}`), gone("Secret/*future"))
	}}}
}

func tokenFor(account string) string {
	return `type: kubernetes.io/service-account-token, metadata: {annotations: {kubernetes.io/service-account.name: ` + account + `}}`
}

// addOldTokens makes complete Secrets: stock's cleaner waits a day if it loses a race with the token loop.
func (r *run) addOldTokens(labels map[string]map[string]string) {
	for _, c := range r.clusters {
		_, err := c.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Patch(r.t.Context(), "kube-apiserver-legacy-service-account-token-tracking",
			types.MergePatchType, []byte(`{"data": {"since": "2020-01-01"}}`), metav1.PatchOptions{})
		for name, labels := range labels {
			_, createErr := c.Client.CoreV1().Secrets(r.name).Create(r.t.Context(), &v1.Secret{
				ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels, Annotations: map[string]string{v1.ServiceAccountNameKey: "robot"}},
				Type:       v1.SecretTypeServiceAccountToken, StringData: map[string]string{"token": "old", "namespace": r.name, "ca.crt": c.ca},
			}, metav1.CreateOptions{})
			err = errors.Join(err, createErr)
		}
		looptest.Must(0, err)(r.t)
	}
}

func tokenScenarios() []scenario {
	const lastUsed, invalidSince = "kubernetes.io/legacy-token-last-used", "kubernetes.io/legacy-token-invalid-since"
	unfilled := are(0, "Secret/*", `data: {token: null}`)
	return []scenario{
		{name: "token-secrets", loops: []string{"serviceaccount-token-controller"}, script: func(r *run) {
			r.create("ServiceAccount/robot", `secrets: [{name: listed}, {name: another}]`)
			r.create("ServiceAccount/leaver")
			r.create("Secret/empty", tokenFor("robot"))
			r.create("Secret/partial", tokenFor("robot"), `stringData: {token: own, ca.crt: stale, note: kept}`)
			r.create("Secret/leavers", tokenFor("leaver"))
			r.create("Secret/stray", tokenFor("nobody"))
			r.create("Secret/formers", tokenFor("robot"), `metadata: {annotations: {kubernetes.io/service-account.uid: of-an-earlier-one}}`)
			r.create("Secret/listed", tokenFor("robot"), `metadata: {labels: {`+lastUsed+`: "2999-01-01"}}`)
			r.expect(are(4, "Secret/*", ""), unfilled, are(0, "Secret/*", `data: {namespace: null}`))
		}, afterTakeover: func(r *run) {
			// This comes first, since a manager that has not loaded its cache would miss the deletion of a Secret.
			r.patch("Secret/empty", `data: {token: null}`)
			r.expect(unfilled)
			r.delete("Secret/listed")
			r.delete("ServiceAccount/leaver")
			r.expect(gone("Secret/leavers"), are(0, "ServiceAccount/*", `secrets: [{name: listed}]`))
		}},
		// Both managers look when they start, and then once a day.
		{name: "token-retirement", loops: []string{"legacy-serviceaccount-token-cleaner-controller"}, beforeStart: func(r *run) {
			r.create("ServiceAccount/robot", `secrets: [{name: unused}, {name: used}, {name: invalid}, {name: lately-invalid}, {name: mounted}]`)
			r.create("Pod/user", pod("web"), `spec: {volumes: [{name: token, secret: {secretName: mounted}}]}`)
			r.addOldTokens(map[string]map[string]string{
				"unused": {lastUsed: "2020-01-01"}, "used": {lastUsed: "2999-01-01"}, "by-hand": nil, "mounted": nil,
				"invalid": {invalidSince: "2020-01-01"}, "lately-invalid": {invalidSince: "2999-01-01"},
			})
		}, prologue: func(r *run) {
			r.expect(gone("Secret/invalid"), are(3, "Secret/*", `metadata: {labels: {`+invalidSince+`: null}}`), are(5, "Secret/*", ""),
				are(0, "ServiceAccount/*", `secrets: [{name: invalid}]`), has("Pod/user", ready))
			// Otherwise it would be due if the test ran over midnight.
			r.delete("Secret/unused")
			r.expect(are(4, "Secret/*", ""), are(0, "ServiceAccount/*", `secrets: [{name: unused}]`))
		}},
	}
}

func roleScenarios() []scenario {
	in := func(group string) string { return `metadata: {labels: {$NS: ` + group + `}}` }
	rule := func(resource string) string { return `{apiGroups: [""], verbs: [get], resources: [` + resource + `]}` }
	grants := func(count int, resource string) expectation {
		return are(count, "ClusterRole/@top", `rules: [`+rule(resource)+`]`)
	}
	return []scenario{{name: "role-aggregation", loops: []string{"clusterrole-aggregation-controller"}, script: func(r *run) {
		r.create("ClusterRole/@top", `aggregationRule: {clusterRoleSelectors: [{matchLabels: {$NS: upper}}, {matchLabels: {$NS: side}}]}`, in("upper"))
		r.create("ClusterRole/@middle", `aggregationRule: {clusterRoleSelectors: [{matchExpressions: [{key: $NS, operator: In, values: [lower]}]}]}`,
			in("upper"), `rules: [`+rule("secrets")+`]`)
		r.create("ClusterRole/@b", in("lower"), `rules: [`+rule("pods")+`, `+rule("nodes")+`]`)
		r.create("ClusterRole/@a", in("lower"), `rules: [`+rule("nodes")+`, {nonResourceURLs: [/metrics], verbs: [get]}]`)
		r.create("ClusterRole/@aside", in("side"), `rules: [`+rule("services")+`, `+rule("pods")+`]`)
		r.expect(grants(1, "nodes"), grants(1, "services"), grants(0, "secrets"))
	}, afterTakeover: func(r *run) {
		r.delete("ClusterRole/@a")
		r.patch("ClusterRole/@b", in("none"))
		r.expect(grants(0, "nodes"), has("ClusterRole/@middle", `rules: null`))
	}}}
}
