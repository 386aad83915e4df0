import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclBindingFilter;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.resource.PatternType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourceType;

/** Replaces all ACLs of the broker that its argument names. Each line has an operation and the topic to forbid it on. */
public class Forbid {
    public static void main(String[] arguments) throws Exception {
        var rules = new ArrayList<AclBinding>();
        new BufferedReader(new InputStreamReader(System.in)).lines().map(line -> line.split(" ")).forEach(parts -> {
            rules.add(rule(parts[1], AclOperation.ALL, AclPermissionType.ALLOW));
            rules.add(rule(parts[1], AclOperation.valueOf(parts[0]), AclPermissionType.DENY));
        });
        try (var admin = Admin.create(Map.of("bootstrap.servers", arguments[0]))) {
            var old = new ArrayList<>(admin.describeAcls(AclBindingFilter.ANY).values().get());
            old.removeAll(rules);
            admin.createAcls(rules).all().get();
            admin.deleteAcls(old.stream().map(AclBinding::toFilter).toList()).all().get();
        }
    }

    private static AclBinding rule(String topic, AclOperation operation, AclPermissionType permission) {
        var resource = new ResourcePattern(ResourceType.TOPIC, topic, PatternType.LITERAL);
        return new AclBinding(resource, new AccessControlEntry("User:*", "*", operation, permission));
    }
}
