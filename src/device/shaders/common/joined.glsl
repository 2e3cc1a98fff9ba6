// Lets a device stand in for one with wider subgroups: JOINED of its own then act as one. All of
// them share the work that lanes do, and the first alone stores matrices. The standard names are
// redefined to that end, so that a shader under test needs no changes, as long as its whole group
// reaches each subgroupBarrier. Unless INGOT_VULKAN asks for this, JOINED is 1 and it folds away.

layout(constant_id = 34) const uint JOINED = 1u;

uint true_subgroup_lane() {
    return gl_SubgroupInvocationID;
}

bool leads_joined() {
    return JOINED == 1u || gl_SubgroupID % JOINED == 0u;
}

uint joined_id() {
    return gl_SubgroupID / JOINED;
}

uint joined_lane() {
    if (JOINED == 1u)
        return gl_SubgroupInvocationID;
    return gl_SubgroupID % JOINED * gl_SubgroupSize + gl_SubgroupInvocationID;
}

void joined_barrier() {
    if (JOINED == 1u)
        subgroupBarrier();
    else
        barrier();
}

#define gl_SubgroupID joined_id()
#define gl_SubgroupInvocationID joined_lane()
#define subgroupBarrier joined_barrier
#define coopMatStore(matrix, to, start, stride, layout_)                                           \
    if (leads_joined())                                                                            \
    coopMatStore(matrix, to, start, stride, layout_)
