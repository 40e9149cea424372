package dashboard

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
	"k8s.io/utils/lru"
)

const (
	// verdictLifetime is how long a withdrawn right still works, and a new one does not.
	verdictLifetime = 10 * time.Second
	requestTimeout  = 5 * time.Second
	maxTokenBytes   = 16 << 10
	maxVerdicts     = 1024
	// Anyone who can reach the port can cause a review, so there is a limit on new tokens.
	newTokensPerSecond, newTokenBurst = 5, 20
)

// gate asks the API server whose a token is, and whether they may look. It keeps only
// the tokens' hashes.
type gate struct {
	client kubernetes.Interface
	clock  clock.PassiveClock
	// The two are apart so that a stream of bad tokens displaces no viewer.
	admitted, refused *lru.Cache
	newTokens         *rate.Limiter
	reviews           singleflight.Group
}

type verdict struct {
	// refusal is nil for a viewer.
	refusal error
	at      time.Time
}

func newGate(client kubernetes.Interface, clock clock.PassiveClock) *gate {
	return &gate{
		client: client, clock: clock, admitted: lru.New(maxVerdicts), refused: lru.New(maxVerdicts),
		newTokens: rate.NewLimiter(newTokensPerSecond, newTokenBurst),
	}
}

// admit returns nil for a viewer's token, and otherwise a refusal.
func (g *gate) admit(ctx context.Context, token string) error {
	switch {
	case token == "":
		return &refusal{http.StatusUnauthorized, "The dashboard needs a token."}
	case len(token) > maxTokenBytes:
		return &refusal{http.StatusUnauthorized, "That is over 16 KiB, and so is no token."}
	}
	hash := sha256.Sum256([]byte(token))
	key := string(hash[:])
	// Others may be waiting for this review, so it outlives its own request.
	_, err, _ := g.reviews.Do(key, func() (any, error) { return nil, g.judge(context.WithoutCancel(ctx), key, token) })
	return err
}

func (g *gate) judge(ctx context.Context, key, token string) error {
	now := g.clock.Now()
	last, wasViewer := g.admitted.Get(key)
	if !wasViewer {
		last, _ = g.refused.Get(key)
	}
	if v, known := last.(verdict); known && now.Sub(v.at) < verdictLifetime {
		return v.refusal
	}
	if !wasViewer && !g.newTokens.AllowN(now, 1) {
		return &refusal{http.StatusTooManyRequests, "Too many new tokens are being tried."}
	}
	v, err := g.review(ctx, token)
	if err != nil {
		// The caller is a stranger so far, so the cause is only for the log.
		klog.FromContext(ctx).Error(err, "Could not review a token for the dashboard")
		return &refusal{http.StatusServiceUnavailable, "The API server could not review the token. The manager's log says why."}
	}
	if v.at = now; v.refusal == nil {
		g.admitted.Add(key, v)
	} else {
		g.admitted.Remove(key)
		g.refused.Add(key, v)
	}
	return v.refusal
}

func (g *gate) review(ctx context.Context, token string) (verdict, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	identity, err := g.identify(ctx, token)
	if err != nil {
		return verdict{}, err
	}
	if !identity.Status.Authenticated {
		return verdict{refusal: &refusal{http.StatusUnauthorized, "The API server does not accept this token. It may have expired."}}, nil
	}
	user := identity.Status.User
	question := authorizationv1.SubjectAccessReviewSpec{
		User: user.Username, UID: user.UID, Groups: user.Groups, Extra: map[string]authorizationv1.ExtraValue{},
		NonResourceAttributes: &authorizationv1.NonResourceAttributes{Verb: "get", Path: ViewPath},
	}
	for name, values := range user.Extra {
		question.Extra[name] = authorizationv1.ExtraValue(values)
	}
	answer, err := g.client.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{Spec: question}, metav1.CreateOptions{})
	if err != nil || answer.Status.Allowed {
		return verdict{}, err
	}
	return verdict{refusal: &refusal{http.StatusForbidden, fmt.Sprintf(
		"%s may not view the dashboard. Bind it to a ClusterRole that allows get on the non-resource URL %s.", user.Username, ViewPath)}}, nil
}

// identify streams the review both ways. At -v=8 client-go logs any other body, and both have the token.
func (g *gate) identify(ctx context.Context, token string) (*authenticationv1.TokenReview, error) {
	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}
	question, err := json.Marshal(review)
	if err != nil {
		return nil, err
	}
	answer, err := g.client.AuthenticationV1().RESTClient().Post().Resource("tokenreviews").
		SetHeader("Content-Type", runtime.ContentTypeJSON).SetHeader("Accept", runtime.ContentTypeJSON).Body(bytes.NewReader(question)).Stream(ctx)
	if err != nil {
		return nil, err
	}
	defer answer.Close()
	return review, json.NewDecoder(answer).Decode(review)
}
