// Fits a line from C++, with sizes of the types that C++ gives them.
#include <ingot/ingot.h>

#include <cstdio>
#include <memory>
#include <stdexcept>
#include <vector>

namespace {

void check(ingot_status status) {
    if (status != INGOT_OK)
        throw std::runtime_error(ingot_error_message());
}

template <typename T> auto own(T *handle, void (*release)(T *)) {
    return std::unique_ptr<T, void (*)(T *)>(handle, release);
}

} // namespace

int main() {
    const std::vector<float> xs{-1, 0, 1, 2}, ys{-1, 1, 3, 5};

    ingot_device *device;
    check(ingot_device_open(nullptr, &device));
    auto device_owner = own(device, ingot_device_close);
    ingot_params *params;
    check(ingot_params_new(device, nullptr, &params));
    auto params_owner = own(params, ingot_params_free);

    auto graph = own(ingot_graph_new(params), ingot_graph_free);
    ingot_tensor x = ingot_input(graph.get(), "x", INGOT_F32, INGOT_SHAPE(xs.size(), 1));
    ingot_tensor y = ingot_input(graph.get(), "y", INGOT_F32, INGOT_SHAPE(ys.size(), 1));
    ingot_dense_desc line{};
    line.outputs = 1;
    ingot_tensor miss = ingot_sub(ingot_dense(x, "line", &line), y);
    ingot_tensor loss = ingot_mean(ingot_mul(miss, miss), INGOT_ALL_AXES);

    ingot_optimizer_desc sgd = ingot_sgd(0.1F, 0);
    ingot_plan_desc wanted{};
    wanted.minimize = loss;
    check(ingot_optimizer_new(params, &sgd, &wanted.optimizer));
    auto optimizer_owner = own(wanted.optimizer, ingot_optimizer_free);
    ingot_plan *step;
    check(ingot_compile(graph.get(), &wanted, &step));
    auto step_owner = own(step, ingot_plan_free);

    for (int i = 0; i < 100; i++) {
        check(ingot_write(step, x, xs.data(), xs.size() * sizeof(float)));
        check(ingot_write(step, y, ys.data(), ys.size() * sizeof(float)));
        check(ingot_submit(step));
    }
    float last;
    check(ingot_read(step, loss, &last, sizeof last));
    std::printf("loss %.3f\n", static_cast<double>(last));
}
