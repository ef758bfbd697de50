// How a client finds its workers, and how it talks to them.

#ifndef TAPEFLOW_DEVICE_CLUSTER_H_
#define TAPEFLOW_DEVICE_CLUSTER_H_

#include <map>
#include <string>
#include <vector>

namespace tapeflow {

// For each job, the "host:port" of each of its tasks. Task 1 of the job
// "worker" has devices such as "/job:worker/replica:0/task:1/device:CPU:0".
using Cluster = std::map<std::string, std::vector<std::string>>;

// How a context talks to its workers: ContextOptions::client.
struct ClientOptions {
  // The deadline of each request, and of the wait for a worker to come up.
  double timeout_seconds = 60;
  // The token that the worker was given. One that a loopback worker of this
  // user made for itself is found without it.
  std::string token = {};
  // A PEM file of the certificates to trust. It turns TLS on, which any address
  // but loopback needs.
  std::string trusted_certificates = {};
};

}  // namespace tapeflow

#endif  // TAPEFLOW_DEVICE_CLUSTER_H_
