package manager

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	cmconfig "k8s.io/controller-manager/config"
	cmconfigv1 "k8s.io/controller-manager/config/v1"
	migrationconfig "k8s.io/controller-manager/pkg/leadermigration/config"

	"github.com/tropopause/tropopause/internal/configfile"
)

// loadMigration reads a LeaderMigrationConfiguration, or returns the stock
// default if there is no file.
func loadMigration(path string) (*cmconfig.LeaderMigrationConfiguration, error) {
	if path == "" {
		return migrationconfig.DefaultLeaderMigrationConfiguration(), nil
	}
	data, err := configfile.Read(path)
	if err != nil {
		return nil, err
	}
	migration, err := parseMigration(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return migration, nil
}

func parseMigration(data []byte) (*cmconfig.LeaderMigrationConfiguration, error) {
	// The three versions differ only in that v1 has no resourceLock.
	var file struct {
		cmconfigv1.LeaderMigrationConfiguration `json:",inline"`
		ResourceLock                            string `json:"resourceLock"`
	}
	if err := configfile.Unmarshal(data, &file); err != nil {
		return nil, err
	}
	const kind = "LeaderMigrationConfiguration"
	group, version, _ := strings.Cut(strings.ToLower(file.APIVersion), "/")
	switch {
	case group != cmconfigv1.GroupName || !slices.Contains([]string{"v1", "v1beta1", "v1alpha1"}, version):
		return nil, fmt.Errorf("apiVersion %q is not supported: use %s", file.APIVersion, cmconfigv1.SchemeGroupVersion)
	case !strings.EqualFold(file.Kind, kind):
		return nil, fmt.Errorf("kind %q is not supported: use %s", file.Kind, kind)
	case file.ResourceLock != "" && !strings.EqualFold(file.ResourceLock, migrationconfig.ResourceLockLeases):
		return nil, fmt.Errorf("resourceLock %q is not supported: use leases", file.ResourceLock)
	}
	migration := &cmconfig.LeaderMigrationConfiguration{LeaderName: strings.ToLower(file.LeaderName), ResourceLock: migrationconfig.ResourceLockLeases}
	for _, entry := range file.ControllerLeaders {
		migration.ControllerLeaders = append(migration.ControllerLeaders,
			cmconfig.ControllerLeaderConfiguration{Name: strings.ToLower(entry.Name), Component: strings.ToLower(entry.Component)})
	}
	if problems := migrationconfig.ValidateLeaderMigrationConfiguration(migration); len(problems) > 0 {
		return nil, problems.ToAggregate()
	}
	if len(validation.IsDNS1123Subdomain(migration.LeaderName)) > 0 {
		return nil, fmt.Errorf("leaderName %q cannot name a lease: use letters, digits and inner hyphens", file.LeaderName)
	}
	return migration, nil
}
