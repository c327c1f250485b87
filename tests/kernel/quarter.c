/* A DRM driver for qemu's pci-testdev whose clients are always a quarter busy.
 *
 * No device that qemu emulates reports usage. Only the engine's counter is made up here:
 * client ids, addresses and memory are the DRM core's own.
 */
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/timekeeping.h>

#include <drm/drm_drv.h>
#include <drm/drm_file.h>
#include <drm/drm_gem_shmem_helper.h>
#include <drm/drm_ioctl.h>
#include <drm/drm_print.h>

static void quarter_usage(struct drm_printer *out, struct drm_file *client)
{
	drm_show_memory_stats(out, client);
	drm_printf(out, "drm-engine-compute:\t%llu ns\n", ktime_get_ns() >> 2);
}

static const struct file_operations quarter_files = {
	.owner = THIS_MODULE,
	.show_fdinfo = drm_show_fdinfo,
	DRM_GEM_FOPS,
};

static const struct drm_driver quarter_gpu = {
	.driver_features = DRIVER_RENDER | DRIVER_GEM,
	.name = KBUILD_MODNAME,
	.desc = "A GPU that is a quarter busy",
	.date = "none",
	.fops = &quarter_files,
	.show_fdinfo = quarter_usage,
	DRM_GEM_SHMEM_DRIVER_OPS,
};

static int quarter_bind(struct pci_dev *slot, const struct pci_device_id *match)
{
	struct drm_device *gpu = drm_dev_alloc(&quarter_gpu, &slot->dev);
	int error;

	if (IS_ERR(gpu))
		return PTR_ERR(gpu);
	error = drm_dev_register(gpu, 0);
	if (error)
		drm_dev_put(gpu);
	return error;
}

static const struct pci_device_id quarter_matches[] = {
	{ PCI_DEVICE(PCI_VENDOR_ID_REDHAT, 0x0005) },
	{ }
};

static struct pci_driver quarter_driver = {
	.name = KBUILD_MODNAME,
	.id_table = quarter_matches,
	.probe = quarter_bind,
};
module_pci_driver(quarter_driver);

MODULE_DESCRIPTION("A test GPU for accelscope");
MODULE_VERSION("0.25");
MODULE_LICENSE("Dual MIT/GPL");
