import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Allows only a few topic configs, as hosted services do, and no topic whose name begins with "closed". */
public class HostedPolicy implements CreateTopicPolicy {
    private static final Set<String> ALLOWED =
        Set.of("cleanup.policy", "retention.ms", "retention.bytes", "max.message.bytes");

    @Override
    public void validate(RequestMetadata request) {
        if (request.topic().startsWith("closed")) {
            throw new PolicyViolationException("this account has used up its partitions");
        }
        if (!request.topic().startsWith("__") && !ALLOWED.containsAll(request.configs().keySet())) {
            throw new PolicyViolationException("this service sets the segments' sizes itself");
        }
    }

    @Override
    public void configure(Map<String, ?> configs) {}

    @Override
    public void close() {}
}
