// An order of elimination that keeps a Cholesky factor sparse: approximate
// minimum degree (Amestoy, Davis and Duff, 1996).
//
// Eliminating a variable joins all its neighbours to each other. Those edges
// are never stored. The variable becomes an *element*, a list of the variables
// in that clique, and it absorbs the elements that it belonged to.

#ifndef TAPEFLOW_OPTIM_FLAT_SPARSE_MINIMUM_DEGREE_H_
#define TAPEFLOW_OPTIM_FLAT_SPARSE_MINIMUM_DEGREE_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace tapeflow::internal::flat {

class MinimumDegree {
 public:
  // Vertex i stands for weights[i] unknowns. Its neighbours are in increasing
  // order, and do not include itself.
  MinimumDegree(std::vector<std::vector<int>> neighbours,
                const std::vector<int>& weights)
      : vertices_(weights.size()) {
    // A vertex that has very many neighbours would be scanned again and again.
    const size_t most = CrowdSize(weights.size());
    for (int i = 0; i < std::ssize(vertices_); ++i) {
      const bool is_hub = neighbours[i].size() > most;
      if (is_hub) hubs_.push_back(i);
      vertices_[i].weight = is_hub ? 0 : weights[i];
      vertices_[i].variables = std::move(neighbours[i]);
      vertices_[i].last_member = i;
      remaining_ += vertices_[i].weight;
    }
    by_degree_.resize(static_cast<size_t>(remaining_) + 1);
    for (int i = 0; i < std::ssize(vertices_); ++i) {
      if (vertices_[i].weight == 0) continue;
      int degree = 0;
      for (const int j : vertices_[i].variables) degree += vertices_[j].weight;
      SetDegree(i, degree);
    }
  }

  // More than this many of `count` vertices are too many to order by.
  static size_t CrowdSize(size_t count) {
    return 16 + static_cast<size_t>(10 * std::sqrt(static_cast<double>(count)));
  }

  // The vertices, in the order to eliminate them.
  std::vector<int> Order() && {
    std::vector<int> order;
    order.reserve(vertices_.size());
    while (remaining_ > 0) {
      const int pivot = TakeLeast();
      Eliminate(pivot);
      for (int i = pivot; i != kNone; i = vertices_[i].next_member)
        order.push_back(i);
    }
    order.insert(order.end(), hubs_.begin(), hubs_.end());
    return order;
  }

 private:
  static constexpr int kNone = -1;

  struct Vertex {
    // Of a variable its neighbours, and of an element its clique.
    std::vector<int> variables;
    std::vector<int> elements;
    int weight = 0;  // Zero unless it is a variable.
    int degree = 0;
    int clique_weight = 0;  // Zero unless it is an element.
    int outside = 0;      // The part of that which is not in the newest clique.
    int seen_by = kNone;  // The last pivot that met it.
    // The list of vertices that are eliminated along with it.
    int next_member = kNone;
    int last_member = kNone;
  };

  // The old entry stays in its list, and TakeLeast skips it.
  void SetDegree(int i, int degree) {
    vertices_[i].degree = degree;
    by_degree_[degree].push_back(i);
    least_ = std::min(least_, degree);
  }

  int TakeLeast() {
    while (true) {
      while (by_degree_[least_].empty()) ++least_;
      const int i = by_degree_[least_].back();
      by_degree_[least_].pop_back();
      if (vertices_[i].weight > 0 && vertices_[i].degree == least_) return i;
    }
  }

  void Join(int i, int member) {
    vertices_[vertices_[i].last_member].next_member = member;
    vertices_[i].last_member = vertices_[member].last_member;
    vertices_[member].weight = 0;
  }

  void Eliminate(int pivot) {
    remaining_ -= std::exchange(vertices_[pivot].weight, 0);
    std::vector<int> clique = CliqueOf(pivot);
    for (const int i : clique) {
      for (const int e : vertices_[i].elements) {
        Vertex& element = vertices_[e];
        if (std::exchange(element.seen_by, pivot) != pivot)
          element.outside = element.clique_weight;
        element.outside -= vertices_[i].weight;
      }
    }
    hashes_.clear();
    for (const int i : clique) Update(i, pivot);
    MergeTwins();
    std::erase_if(clique, [&](int i) { return vertices_[i].weight == 0; });
    int weight = 0;
    for (const int i : clique) weight += vertices_[i].weight;
    for (const int i : clique) {
      SetDegree(i, std::min(vertices_[i].degree + weight, remaining_) -
                       vertices_[i].weight);
    }
    vertices_[pivot].clique_weight = weight;
    vertices_[pivot].variables = std::move(clique);
  }

  // The variables next to `pivot`. It absorbs its elements on the way.
  std::vector<int> CliqueOf(int pivot) {
    std::vector<int> clique;
    const auto take = [&](Vertex& from) {
      for (const int i : std::exchange(from.variables, {})) {
        if (vertices_[i].weight > 0 &&
            std::exchange(vertices_[i].seen_by, pivot) != pivot)
          clique.push_back(i);
      }
      from.clique_weight = 0;
    };
    for (const int e : vertices_[pivot].elements) take(vertices_[e]);
    take(vertices_[pivot]);
    return clique;
  }

  // Drops from the lists of variable i what the new clique covers, and bounds
  // its degree outside that clique.
  void Update(int i, int pivot) {
    Vertex& vertex = vertices_[i];
    std::erase_if(vertex.elements,
                  [&](int e) { return vertices_[e].outside <= 0; });
    std::erase_if(vertex.variables, [&](int j) {
      return vertices_[j].weight == 0 || vertices_[j].seen_by == pivot;
    });
    int64_t degree = 0;
    uint64_t hash = 0;
    for (const int e : vertex.elements) {
      degree += vertices_[e].outside;
      hash += e;
    }
    for (const int j : vertex.variables) {
      degree += vertices_[j].weight;
      hash += j;
    }
    if (degree == 0) {
      // It has no neighbour that the pivot lacks, so it adds no fill.
      remaining_ -= vertex.weight;
      Join(pivot, i);
      return;
    }
    vertex.degree = static_cast<int>(std::min<int64_t>(vertex.degree, degree));
    vertex.elements.push_back(pivot);
    hashes_.emplace_back(hash, i);
  }

  // Variables with the same neighbours keep them for ever, and so become one.
  void MergeTwins() {
    std::ranges::sort(hashes_);
    for (size_t k = 0; k < hashes_.size(); ++k) {
      const auto [hash, i] = hashes_[k];
      Vertex& vertex = vertices_[i];
      for (size_t l = k + 1;
           vertex.weight > 0 && l < hashes_.size() && hashes_[l].first == hash;
           ++l) {
        const Vertex& other = vertices_[hashes_[l].second];
        if (other.weight == 0 || other.elements != vertex.elements ||
            other.variables != vertex.variables)
          continue;
        vertex.weight += other.weight;
        Join(i, hashes_[l].second);
      }
    }
  }

  std::vector<Vertex> vertices_;
  std::vector<int> hubs_;
  std::vector<std::vector<int>> by_degree_;
  std::vector<std::pair<uint64_t, int>> hashes_;
  int least_ = 0;
  int remaining_ = 0;  // The weight of all variables.
};

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_OPTIM_FLAT_SPARSE_MINIMUM_DEGREE_H_
