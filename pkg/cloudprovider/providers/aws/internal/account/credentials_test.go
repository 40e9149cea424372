package account_test

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
)

const fileSecret = `hunter2"\hunter2`

func profile(key string) string {
	return "[default]\naws_access_key_id = " + key + "\naws_secret_access_key = " + fileSecret + "\n"
}

// useFile mounts a credentials file as the kubelet does, by replacing a link.
func (s *scene) useFile(content string) {
	s.Helper()
	unsetenv(s.T, "AWS_ACCESS_KEY_ID")
	unsetenv(s.T, "AWS_SECRET_ACCESS_KEY")
	target, link := filepath.Join(s.TempDir(), "data"), os.Getenv("AWS_SHARED_CREDENTIALS_FILE")
	for _, err := range []error{os.WriteFile(target, []byte(content), 0o600), os.Symlink(target, link+".new"), os.Rename(link+".new", link)} {
		if err != nil {
			s.Fatal(err)
		}
	}
}

func (s *scene) wantKey(a *account.Account, want string) {
	s.Helper()
	requests := s.call(a)
	if got, _, _ := requests[len(requests)-1].signature(); got != want {
		s.Errorf("signed with %q, want %q", got, want)
	}
}

func (s *scene) revoke(revoked string) {
	s.answer = func(r request) *reply {
		if key, _, _ := r.signature(); strings.HasSuffix(key, revoked) {
			return refusal(r, http.StatusForbidden, "InvalidClientTokenId", "")
		}
		return nil
	}
}

func TestSwappedCredentialsAreUsed(t *testing.T) {
	for lines, prefix := range map[string]string{"": "", role: "ROLE-"} {
		play(t, func(s *scene) {
			s.useFile(profile("FIRST"))
			a := s.connect(complete + lines)
			s.wantKey(a, prefix+"FIRST")

			s.useFile(profile("SECOND"))
			time.Sleep(time.Minute)
			s.wantKey(a, prefix+"SECOND")

			// The clock stands still, so only the refusal can cause this reload.
			s.useFile(profile("THIRD"))
			s.revoke("SECOND")
			err := describe(s.ctx, a)
			s.wantError(err, "did not accept the manager's credentials (InvalidClientTokenId)")
			if account.Denied(err) {
				s.Error("bad credentials count as a denial")
			}
			s.wantKey(a, prefix+"THIRD")
		})
	}
}

func TestARefusalBySTSReloadsAtOnce(t *testing.T) {
	play(t, func(s *scene) {
		s.useFile(profile("FIRST"))
		a := s.connect(complete + role)
		s.revoke("FIRST")
		s.wantError(describe(s.ctx, a), "assuming the role in RoleARN", "InvalidClientTokenId")
		s.useFile(profile("SECOND"))
		s.wantKey(a, "ROLE-SECOND")
	})
}

func TestAMalformedReplacementKeepsTheLastGoodCredentials(t *testing.T) {
	for name, content := range map[string]string{
		"empty":           "",
		"not INI":         `{"secret": "` + fileSecret + `"}`,
		"no key ID":       "[default]\naws_secret_access_key = " + fileSecret,
		"no secret":       "[default]\naws_access_key_id = HALF",
		"another profile": strings.Replace(profile("OTHER"), "default", "other", 1),
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(s *scene) {
				s.useFile(profile("GOOD"))
				a := s.connect(complete)
				s.useFile(content)
				for range 3 {
					time.Sleep(time.Minute)
					s.wantSigned(s.call(a), apiHost+" GOOD eu-west-1 ec2")
				}
				log := s.log.String()
				if strings.Count(log, "Keeping the last good") != 1 || !strings.Contains(log, os.Getenv("AWS_SHARED_CREDENTIALS_FILE")) || strings.Contains(log, "hunter2") {
					s.Errorf("want one report that names the file and no secret, got:\n%s", log)
				}
				s.useFile(profile("MENDED"))
				time.Sleep(time.Minute)
				s.wantKey(a, "MENDED")
			})
		})
	}
}

func TestAFileWithoutCredentialsIsReportedAtTheStart(t *testing.T) {
	play(t, func(s *scene) {
		s.useFile("aws_secret_access_key = " + fileSecret)
		s.wantError(describe(s.ctx, s.connect(complete)), "finding AWS credentials")
		if log := s.log.String(); !strings.Contains(log, "Not using the AWS credentials file") || strings.Contains(log, "hunter2") {
			s.Errorf("the log is:\n%s", log)
		}
	})
}

func TestADeniedRoleIsNoDenialOfTheCall(t *testing.T) {
	play(t, func(s *scene) {
		a := s.connect(complete + role)
		s.answer = func(r request) *reply { return refusal(r, http.StatusForbidden, "AccessDenied", "") }
		err := a.Optional(s.ctx, "ec2:DescribeInstances", func(ctx context.Context) error { return describe(ctx, a) })
		s.wantError(err, "RoleARN", "sts:AssumeRole is not allowed")
		if account.Denied(err) || account.Off(err) {
			s.Errorf("%v was taken for EC2's answer", err)
		}
	})
}
